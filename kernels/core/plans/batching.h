// How the positions of an epoch are cut into steps, and each step is shared among workers.

#ifndef KERNELS_CORE_PLANS_BATCHING_H_
#define KERNELS_CORE_PLANS_BATCHING_H_

#include <cstdint>

#include "absl/status/status.h"

namespace tf_databuf {

// The positions first + i * stride.
struct Positions {
  int64_t first = 0;
  int64_t count = 0;
  int64_t stride = 1;
};

struct Batching {
  static constexpr int64_t kMaxShards = 1 << 20;

  int64_t batch_size = 1;
  bool drop_remainder = false;
  int64_t shard_index = 0;
  int64_t num_shards = 1;

  absl::Status Validate() const;

  // The positions that all shards together take in one step.
  int64_t step_size() const { return batch_size * num_shards; }

  int64_t StepsIn(int64_t positions) const {
    return positions / step_size() + (!drop_remainder && positions % step_size() != 0);
  }

  // This shard's part of the step at `position`, in an epoch that ends at `end`. A short step is
  // split evenly. Shards take consecutive positions, or else take turns.
  Positions ShareAt(int64_t position, int64_t end, bool in_turns = false) const;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_BATCHING_H_
