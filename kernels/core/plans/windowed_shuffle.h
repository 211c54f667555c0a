// A shuffle that needs only a window of the data in memory at a time.

#ifndef KERNELS_CORE_PLANS_WINDOWED_SHUFFLE_H_
#define KERNELS_CORE_PLANS_WINDOWED_SHUFFLE_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/core/permutation.h"
#include "kernels/core/row_range.h"

namespace tf_databuf {

// A span's limits, before encoding. They decide released orders, and so never follow a block's.
inline constexpr int64_t kSpanBytes = 1 << 20;
inline constexpr int64_t kMaxSpanRows = 1 << 20;

// How many of `rows` rows, which are `bytes` long in all, it takes to reach `target_bytes`, up to
// kMaxSpanRows.
int64_t RowsIn(int64_t target_bytes, int64_t rows, int64_t bytes);

// A window of about `window_bytes` is this many spans of this many rows.
struct WindowSize {
  WindowSize(int64_t rows, int64_t bytes, int64_t window_bytes);

  int64_t span_rows;
  int64_t spans;
};

// Cuts the rows into spans of about one block, shuffles the spans, and groups them into windows.
// Within a window the spans take turns to give a row, each in a shuffled order of its own. So
// every nth position keeps to one nth of the spans, if n divides their number. What does not fill a
// window forms a smaller one, which is shuffled whole and comes at a random place.
//
// Spans follow from the size of the data and not from its files, so that a snapshot that is
// written again keeps its order. Not thread-safe.
class WindowedShuffle {
 public:
  WindowedShuffle(int64_t rows, int64_t bytes, int64_t window_bytes, uint64_t seed, uint64_t epoch);

  int64_t window_rows() const { return window_spans_ * span_rows_; }

  // The most rows in the spans that every `stride`th position takes from two windows in a row.
  int64_t RowsOfTwoWindows(int64_t stride) const;

  // Requires 0 <= position < rows.
  int64_t operator()(int64_t position);

  // Names the spans that the positions first + i * stride, for any i, take from the window around
  // `position`. Gives the position at which that window ends.
  int64_t VisitWindow(int64_t position, int64_t first, int64_t stride,
                      absl::FunctionRef<void(RowRange)> visit) const;

 private:
  struct Window {
    int64_t number;  // The remainder has the highest.
    int64_t start;
    int64_t rows;
  };

  Window WindowAt(int64_t position) const;
  int64_t FirstRowOf(const Window& window, int64_t span) const;

  const int64_t rows_;
  const int64_t span_rows_;
  const int64_t window_spans_;
  const int64_t full_windows_;
  const uint64_t key_;
  const int64_t remainder_start_;
  const Permutation spans_;
  Window current_{0, 0, 0};
  Permutation within_{0, 0, 0};
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_WINDOWED_SHUFFLE_H_
