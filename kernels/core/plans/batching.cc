#include "kernels/core/plans/batching.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tf_databuf {

absl::Status Batching::Validate() const {
  if (batch_size < 1 || batch_size > int64_t{1} << 40) {
    return absl::InvalidArgumentError(
        absl::StrCat("batch_size must be between 1 and 2^40, not ", batch_size, "."));
  }
  if (num_shards > kMaxShards || shard_index < 0 || shard_index >= num_shards) {
    return absl::InvalidArgumentError(
        absl::StrCat("shard_index ", shard_index, " and num_shards ", num_shards,
                     " must satisfy 0 <= shard_index < num_shards <= ", kMaxShards, "."));
  }
  return absl::OkStatus();
}

Positions Batching::ShareAt(int64_t position, int64_t end, bool in_turns) const {
  const int64_t size = std::min(step_size(), end - position);
  const int64_t each = size / num_shards, extra = size % num_shards;
  const int64_t count = each + (shard_index < extra);
  if (in_turns) return {position + shard_index, count, num_shards};
  return {position + each * shard_index + std::min(shard_index, extra), count};
}

}  // namespace tf_databuf
