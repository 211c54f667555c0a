// Sets of rows that a plan looks at together, to pack or to bucket them.
//
// A window has the same rows in every epoch, which only puts the windows, and the rows of each, in
// another order. So one look at all lengths tells how much each window gives, and from then on any
// position of any epoch is found by looking at one window.

#ifndef KERNELS_CORE_PLANS_WINDOWS_H_
#define KERNELS_CORE_PLANS_WINDOWS_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/executor.h"
#include "kernels/core/plans/ordering.h"

namespace tf_databuf {

// Under a shuffle, a window is made of spans from all over the source. Immutable.
class Windows {
 public:
  // These decide released orders.
  static constexpr int64_t kSpanRows = 16;              // Without a shuffle_window.
  static constexpr int64_t kMaxRowsOfWindow = 1 << 22;  // With one.

  // `max_rows` counts unless the ordering has a window of its own.
  Windows(const Ordering& ordering, int64_t max_rows);

  int64_t size() const { return size_; }

  // Ascending.
  std::vector<RowRange> SpansOf(int64_t window) const;
  std::vector<int64_t> RowsOf(int64_t window) const;

  // As in Plan.
  int64_t CacheBytes() const { return cache_bytes_; }

  // What `measure` gives for each window. Ctrl-C ends it.
  absl::StatusOr<std::vector<int64_t>> Measure(
      Executor& executor, absl::FunctionRef<absl::StatusOr<int64_t>(int64_t)> measure) const;

 private:
  friend class WindowSequence;

  int64_t rows_;
  bool shuffle_;
  uint64_t key_;
  int64_t span_rows_ = kSpanRows;
  int64_t size_;
  int64_t cache_bytes_ = 0;
  bool is_worth_loading_;  // Whether a window's blocks are few enough to load ahead.
};

// The windows in one epoch's order, each of which gives some units: tokens, rows or batches.
class WindowSequence {
 public:
  struct Place {
    int64_t window = 0;
    int64_t start = 0;  // Its first unit in the epoch, and the one after its last.
    int64_t end = 0;
    uint64_t key = 0;  // For its own shuffles.

    bool Holds(int64_t unit) const { return unit >= start && unit < end; }
  };

  // `windows` must outlive it. `units` are by window.
  WindowSequence(const Windows& windows, const std::vector<int64_t>& units, int64_t epoch);

  // Requires that the epoch has this unit.
  Place Find(int64_t unit) const;

  // On entering a window, names its rows and those of the next.
  void LookAhead(int64_t unit, BatchRows* step);

 private:
  const Windows& windows_;
  const uint64_t key_;
  std::vector<int64_t> order_;
  std::vector<int64_t> starts_;
  int64_t horizon_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_WINDOWS_H_
