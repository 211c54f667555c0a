// Which rows a reader takes at each step of an epoch.

#ifndef KERNELS_CORE_SNAPSHOT_EPOCH_ORDER_H_
#define KERNELS_CORE_SNAPSHOT_EPOCH_ORDER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/permutation.h"
#include "kernels/core/snapshot/table.h"
#include "kernels/core/snapshot/windowed_shuffle.h"

namespace tf_databuf {

struct ReadOptions {
  int64_t batch_size = 1;
  bool drop_remainder = false;
  bool shuffle = false;
  int64_t seed = 0;
  int64_t window_bytes = 0;  // 0 shuffles all rows at once.
  int64_t shard_index = 0;
  int64_t num_shards = 1;

  absl::Status Validate() const;

  // The positions that all shards together take in one step.
  int64_t step_size() const { return batch_size * num_shards; }

  int64_t StepsIn(int64_t rows) const {
    return rows / step_size() + (!drop_remainder && rows % step_size() != 0);
  }
};

// The row at each position depends on the seed, the epoch, the window and the size of the data
// alone. The batch size and the shards only say who takes which positions. Not thread-safe.
class EpochOrder {
 public:
  // `options` must be valid. `bytes` is the size of all rows before encoding.
  EpochOrder(const ReadOptions& options, int64_t rows, int64_t bytes, int64_t epoch);

  // Gives this shard's rows of the step at `*position` and moves past it; false at the end.
  bool Next(int64_t* position, std::vector<int64_t>* rows);

  // Names rows that this shard takes soon after `position`: about `bytes` of rows that come in
  // order, each once, or on entering a window of a windowed shuffle that window and the next.
  void LookAhead(int64_t position, int64_t bytes, absl::FunctionRef<void(RowRange)> upcoming);

  // The size of a cache of the most recently used or named blocks in which this shard loads no
  // window's block twice. At most four times `window_bytes`.
  int64_t CacheBytes() const;

  // One of a row's two seeds for stateless random ops.
  int64_t SeedOf(int64_t row, int half) const;

 private:
  double window_size() const { return static_cast<double>(row_bytes_) * windowed_->window_rows(); }

  const ReadOptions options_;
  const int64_t rows_;
  const int64_t row_bytes_;
  const int64_t rows_per_block_;
  const uint64_t seed_key_;
  std::optional<Permutation> permutation_;
  std::optional<WindowedShuffle> windowed_;
  int64_t horizon_ = 0;  // LookAhead() has dealt with the positions before it.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_EPOCH_ORDER_H_
