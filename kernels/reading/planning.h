// Makes the plans that depend on the lengths of a source's rows.
//
// tf.data builds a dataset again for every iterator. They all share one look at the lengths.

#ifndef KERNELS_READING_PLANNING_H_
#define KERNELS_READING_PLANNING_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/buckets/batches.h"
#include "kernels/core/plans/packing.h"
#include "kernels/core/rows/row_source.h"

namespace tf_databuf {

// InvalidArgument unless each of `columns` has a first dimension.
absl::StatusOr<ReadLengths> LengthsIn(std::shared_ptr<const RowSource> source,
                                      const std::vector<int>& columns);

absl::StatusOr<std::shared_ptr<const Plan>> PlanBuckets(
    const std::shared_ptr<const RowSource>& source, const Ordering& ordering,
    const BucketOptions& options, const Batching& batching);

// Of the source's rows from `first_row` on.
absl::StatusOr<std::shared_ptr<const Order>> PlanPacking(
    const std::shared_ptr<const RowSource>& source, int64_t first_row, const Ordering& ordering,
    const PackOptions& options);

}  // namespace tf_databuf

#endif  // KERNELS_READING_PLANNING_H_
