#include "kernels/core/snapshot/epoch_order.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kMaxBatchSize = int64_t{1} << 40;
constexpr int64_t kMaxReaders = 1 << 20;

}  // namespace

absl::Status ReadOptions::Validate() const {
  if (batch_size < 1 || batch_size > kMaxBatchSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("batch_size must be between 1 and 2^40, not ", batch_size, "."));
  }
  if (num_shards > kMaxReaders || shard_index < 0 || shard_index >= num_shards) {
    return absl::InvalidArgumentError(
        absl::StrCat("shard_index ", shard_index, " and num_shards ", num_shards,
                     " must satisfy 0 <= shard_index < num_shards <= ", kMaxReaders, "."));
  }
  if (window_bytes < 0) return absl::InvalidArgumentError("shuffle_window must be positive.");
  return absl::OkStatus();
}

EpochOrder::EpochOrder(const ReadOptions& options, int64_t rows, int64_t bytes, int64_t epoch)
    : options_(options),
      rows_(rows),
      row_bytes_(bytes / std::max<int64_t>(rows, 1) + 1),
      rows_per_block_(RowsIn(kBlockBytes, rows, bytes)),
      seed_key_(Derive(Derive(options.seed, epoch), ~uint64_t{0} >> 1)) {
  if (!options.shuffle) return;
  if (options.window_bytes > 0 && options.window_bytes < bytes) {
    windowed_.emplace(rows, bytes, options.window_bytes, options.seed, epoch);
  } else {
    permutation_.emplace(rows, options.seed, epoch);
  }
}

bool EpochOrder::Next(int64_t* position, std::vector<int64_t>* rows) {
  if (*position < 0 || options_.StepsIn(std::max<int64_t>(rows_ - *position, 0)) == 0) return false;
  const int64_t size = std::min(options_.step_size(), rows_ - *position);
  const int64_t shard = options_.shard_index, shards = options_.num_shards;
  rows->resize(size / shards + (shard < size % shards));
  if (windowed_) {
    // Taking every nth position keeps a shard to its own blocks.
    int64_t next = *position + shard;
    for (int64_t& row : *rows) row = (*windowed_)(std::exchange(next, next + shards));
  } else {
    const int64_t first = *position + size / shards * shard + std::min(shard, size % shards);
    if (permutation_) {
      permutation_->Fill(first, absl::MakeSpan(*rows));
    } else {
      std::iota(rows->begin(), rows->end(), first);
    }
  }
  *position += size;
  return true;
}

void EpochOrder::LookAhead(int64_t position, int64_t bytes,
                           absl::FunctionRef<void(RowRange)> upcoming) {
  if (permutation_ || position >= rows_) return;
  if (windowed_) {
    // A window has at least eight rows. If they are that large, two windows fit in no cache.
    if (position < horizon_ || window_size() > std::max(2.0 * options_.window_bytes, 4.0 * bytes)) {
      return;
    }
    // Naming this window again leaves the one before it as the oldest, to make room for the next.
    const int64_t first = position + options_.shard_index, stride = options_.num_shards;
    horizon_ = windowed_->VisitWindow(position, first, stride, upcoming);
    if (horizon_ < rows_) windowed_->VisitWindow(horizon_, first, stride, upcoming);
    return;
  }
  horizon_ = std::max(horizon_, position);
  // Where a batch fills blocks, the other shards' batches can be left out.
  const bool own_only = options_.num_shards > 1 && options_.batch_size >= rows_per_block_;
  const int64_t ahead = bytes / row_bytes_ * (own_only ? options_.num_shards : 1);
  const int64_t step = own_only ? options_.step_size() : rows_per_block_;
  for (; horizon_ < rows_ && horizon_ + step <= position + ahead; horizon_ += step) {
    const int64_t first = horizon_ + (own_only ? options_.shard_index * options_.batch_size : 0);
    const int64_t count = own_only ? options_.batch_size : rows_per_block_;
    if (first < rows_) upcoming({first, std::min(count, rows_ - first)});
  }
}

int64_t EpochOrder::CacheBytes() const {
  if (!options_.shuffle) return 0;
  const double window = std::min(options_.window_bytes, int64_t{1} << 50);
  if (!windowed_) return 4 * window;
  // Each span may straddle two blocks.
  const double windows =
      2.0 * windowed_->RowsOfTwoWindows(options_.num_shards) / windowed_->window_rows();
  return std::min(4 * window, windows * std::max(window, window_size()));
}

int64_t EpochOrder::SeedOf(int64_t row, int half) const {
  return static_cast<int64_t>(Derive(seed_key_, 2 * row + half));
}

}  // namespace tf_databuf
