// Batches of rows of similar length, dealt out to workers.

#ifndef KERNELS_CORE_BUCKETS_PLAN_H_
#define KERNELS_CORE_BUCKETS_PLAN_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/buckets/batches.h"
#include "kernels/core/plans/batching.h"
#include "kernels/core/plans/plan.h"
#include "kernels/core/plans/windows.h"

namespace tf_databuf {

// All that has to be known of every row before a position can be found. Rows are bucketed within
// the windows of a shuffle_window, or else all at once.
struct BucketSizes {
  static absl::StatusOr<BucketSizes> Measure(const Ordering& ordering, const BucketOptions& options,
                                             const ReadLengths& lengths, Executor& executor);

  Windows windows;
  std::vector<int64_t> batches;  // By window.
  int64_t total = 0;
  int64_t max_batch_rows = 1;
  int64_t num_dropped = 0;
  std::shared_ptr<const BucketBatches> all_at_once;  // Otherwise a window's are made when it comes.
};

// What decides the sizes, in words.
std::string DescribeBuckets(const Ordering& ordering, const BucketOptions& options);

// A position names a batch and a row in it, so positions have gaps.
//
// A step gives each worker the next batch. Where the batches left are no multiple of the workers,
// the epoch's last ones are split. A worker gets no rows only if the last two steps together have
// fewer rows than they need batches. Of `batching`, only the shards count.
std::shared_ptr<const Plan> InBuckets(const Ordering& ordering, BucketOptions options,
                                      std::shared_ptr<const BucketSizes> sizes,
                                      const Batching& batching);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUCKETS_PLAN_H_
