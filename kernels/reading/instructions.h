// A reading, from the JSON that tf_databuf/snapshots/reader_ops.py makes of a call's arguments.

#ifndef KERNELS_READING_INSTRUCTIONS_H_
#define KERNELS_READING_INSTRUCTIONS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/core/plans/mixture.h"
#include "kernels/reading/reading.h"

namespace tf_databuf {

// Anything that is no such JSON, or does not fit `source`, is InvalidArgument.
absl::StatusOr<Reading> ReadingFrom(const Json::Value& instructions,
                                    std::shared_ptr<const RowSource> source);

// From the `stages` of a mixture.
absl::StatusOr<Schedule> ScheduleFrom(const Json::Value& mixture);

}  // namespace tf_databuf

#endif  // KERNELS_READING_INSTRUCTIONS_H_
