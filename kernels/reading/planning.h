// Makes the plans that depend on the lengths of a source's rows.

#ifndef KERNELS_READING_PLANNING_H_
#define KERNELS_READING_PLANNING_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/buckets/batches.h"
#include "kernels/core/plans/batching.h"
#include "kernels/core/rows/row_source.h"

namespace tf_databuf {

// InvalidArgument unless each of `columns` has a first dimension.
absl::StatusOr<ReadLengths> LengthsIn(std::shared_ptr<const RowSource> source,
                                      const std::vector<int>& columns);

// tf.data builds a dataset again for every iterator. They all share one look at the lengths.
absl::StatusOr<std::shared_ptr<const Plan>> PlanBuckets(
    const std::shared_ptr<const RowSource>& source, const BucketOptions& options, int64_t seed,
    const Batching& batching);

}  // namespace tf_databuf

#endif  // KERNELS_READING_PLANNING_H_
