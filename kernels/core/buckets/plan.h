// Batches of rows of similar length, dealt out to workers.

#ifndef KERNELS_CORE_BUCKETS_PLAN_H_
#define KERNELS_CORE_BUCKETS_PLAN_H_

#include <cstdint>
#include <memory>
#include <string>

#include "kernels/core/buckets/batches.h"
#include "kernels/core/plans/batching.h"
#include "kernels/core/plans/plan.h"

namespace tf_databuf {

// What decides the batches of the rows that are called `name`, in words.
std::string DescribeBuckets(const std::string& name, const BucketOptions& options);

// A position names a batch and a row in it, so positions have gaps.
//
// A step gives each worker the next batch. Where the batches left are no multiple of the workers,
// the epoch's last ones are split. A worker gets no rows only if the last two steps together have
// fewer rows than they need batches. Of `batching`, only the shards count.
std::shared_ptr<const Plan> InBuckets(std::shared_ptr<const BucketBatches> batches,
                                      const std::string& description, int64_t seed,
                                      const Batching& batching);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUCKETS_PLAN_H_
