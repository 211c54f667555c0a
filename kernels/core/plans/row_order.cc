#include "kernels/core/plans/row_order.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/core/permutation.h"
#include "kernels/core/plans/windowed_shuffle.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {
namespace {

class Rows : public Order::Epoch {
 public:
  Rows(const Ordering& ordering, int64_t epoch, const Batching& batching)
      : ordering_(ordering),
        epoch_(epoch),
        batching_(batching),
        row_bytes_(ordering.bytes / std::max<int64_t>(ordering.rows, 1) + 1),
        rows_per_block_(RowsIn(kBlockBytes, ordering.rows, ordering.bytes)) {
    if (ordering.is_windowed()) {
      windowed_.emplace(ordering.rows, ordering.bytes, ordering.window_bytes, ordering.seed, epoch);
    } else if (ordering.shuffle) {
      permutation_.emplace(ordering.rows, ordering.seed, epoch);
    }
  }

  absl::Status Take(Positions positions, BatchRows* step) override {
    step->rows.resize(step->rows.size() + positions.count);
    const absl::Span<int64_t> rows = absl::MakeSpan(step->rows).last(positions.count);
    if (windowed_) {
      int64_t next = positions.first;
      for (int64_t& row : rows) row = (*windowed_)(std::exchange(next, next + positions.stride));
    } else if (permutation_) {
      permutation_->Fill(positions.first, rows);
    } else {
      std::iota(rows.begin(), rows.end(), positions.first);
    }
    ordering_.AddSeeds(epoch_, rows, step);
    return absl::OkStatus();
  }

  void LookAhead(int64_t position, BatchRows* step) override {
    if (windowed_) {
      NameWindows(position, step);
    } else if (!permutation_) {
      NameNextRows(position, step);
    }
  }

  int64_t CacheBytes() const {
    if (!ordering_.shuffle) return 0;
    const double window = std::min(ordering_.window_bytes, int64_t{1} << 50);
    if (!windowed_) return 4 * window;
    // Each span may straddle two blocks.
    const double windows =
        2.0 * windowed_->RowsOfTwoWindows(batching_.num_shards) / windowed_->window_rows();
    return std::min(4 * window, windows * std::max(window, window_size()));
  }

 private:
  double window_size() const { return static_cast<double>(row_bytes_) * windowed_->window_rows(); }

  // On entering a window, that window and the next.
  void NameWindows(int64_t position, BatchRows* step) {
    // A window has at least eight rows. If they are that large, two windows fit in no cache.
    const double limit = std::max(2.0 * ordering_.window_bytes, 4.0 * ordering_.lookahead_bytes);
    if (position < horizon_ || window_size() > limit) return;
    // Naming this window again leaves the one before it as the oldest, to make room for the next.
    const auto name = [step](RowRange rows) { step->upcoming.push_back(rows); };
    const int64_t first = position + batching_.shard_index, stride = batching_.num_shards;
    horizon_ = windowed_->VisitWindow(position, first, stride, name);
    if (horizon_ < ordering_.rows) windowed_->VisitWindow(horizon_, first, stride, name);
  }

  void NameNextRows(int64_t position, BatchRows* step) {
    horizon_ = std::max(horizon_, position);
    // Where a batch fills blocks, the other shards' batches can be left out.
    const bool own_only = batching_.num_shards > 1 && batching_.batch_size >= rows_per_block_;
    const int64_t ahead =
        ordering_.lookahead_bytes / row_bytes_ * (own_only ? batching_.num_shards : 1);
    const int64_t stride = own_only ? batching_.step_size() : rows_per_block_;
    for (; horizon_ < ordering_.rows && horizon_ + stride <= position + ahead; horizon_ += stride) {
      const int64_t first =
          horizon_ + (own_only ? batching_.shard_index * batching_.batch_size : 0);
      const int64_t count = own_only ? batching_.batch_size : rows_per_block_;
      if (first < ordering_.rows)
        step->upcoming.push_back({first, std::min(count, ordering_.rows - first)});
    }
  }

  const Ordering& ordering_;
  const int64_t epoch_;
  const Batching batching_;
  const int64_t row_bytes_;
  const int64_t rows_per_block_;
  std::optional<Permutation> permutation_;
  std::optional<WindowedShuffle> windowed_;
  int64_t horizon_ = 0;  // LookAhead() has dealt with the positions before it.
};

class OrderOfRows : public Order {
 public:
  explicit OrderOfRows(Ordering ordering)
      : ordering_(std::move(ordering)),
        description_(absl::StrCat(ordering_.name, " ", ordering_.Describe())) {}

  std::unique_ptr<Epoch> Open(int64_t epoch, const Batching& batching, ReadLengths) const override {
    return std::make_unique<Rows>(ordering_, epoch, batching);
  }

  int64_t size() const override { return ordering_.rows; }

  // Taking every nth position keeps a shard to its own blocks.
  bool is_shared_in_turns() const override { return ordering_.is_windowed(); }

  const std::string& Describe(int64_t) const override { return description_; }
  int64_t CacheBytes(const Batching& batching) const override {
    return Rows(ordering_, 0, batching).CacheBytes();
  }

 private:
  const Ordering ordering_;
  const std::string description_;
};

}  // namespace

std::shared_ptr<const Order> RowOrder(Ordering ordering) {
  return std::make_shared<OrderOfRows>(std::move(ordering));
}

}  // namespace tf_databuf
