#include "kernels/core/plans/windowed_shuffle.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/random.h"

namespace tf_databuf {
namespace {

constexpr int64_t kMinSpans = 8;

// Rounds down to a number that the usual counts of workers divide.
int64_t SpansInWindow(int64_t span_rows, int64_t rows, int64_t bytes, int64_t window_bytes) {
  const auto spans = static_cast<int64_t>(static_cast<__int128_t>(window_bytes) * rows /
                                          std::max<int64_t>(bytes, 1) / span_rows);
  for (const int64_t unit : {960, 192, 96, 48, 24, 8}) {
    if (spans >= unit) return spans / unit * unit;
  }
  return kMinSpans;
}

}  // namespace

int64_t RowsIn(int64_t target_bytes, int64_t rows, int64_t bytes) {
  if (bytes == 0) return kMaxSpanRows;
  const __int128_t count = (static_cast<__int128_t>(target_bytes) * rows + bytes - 1) / bytes;
  return static_cast<int64_t>(std::clamp<__int128_t>(count, 1, kMaxSpanRows));
}

WindowSize::WindowSize(int64_t rows, int64_t bytes, int64_t window_bytes)
    : span_rows(RowsIn(std::min(kSpanBytes, window_bytes / kMinSpans), rows, bytes)),
      spans(SpansInWindow(span_rows, rows, bytes, window_bytes)) {}

WindowedShuffle::WindowedShuffle(int64_t rows, int64_t bytes, int64_t window_bytes, uint64_t seed,
                                 uint64_t epoch)
    : rows_(rows),
      span_rows_(WindowSize(rows, bytes, window_bytes).span_rows),
      window_spans_(WindowSize(rows, bytes, window_bytes).spans),
      full_windows_(rows / window_rows()),
      key_(Derive(~seed, epoch)),
      remainder_start_(Below(Mix(key_), full_windows_ + 1) * window_rows()),
      spans_(rows / span_rows_, seed, epoch) {}

int64_t WindowedShuffle::RowsOfTwoWindows(int64_t stride) const {
  const int64_t share = window_rows() / std::gcd(window_spans_, stride);
  return share + std::max(share, rows_ % window_rows());
}

WindowedShuffle::Window WindowedShuffle::WindowAt(int64_t position) const {
  const int64_t remainder = rows_ % window_rows();
  const int64_t shift = position < remainder_start_ ? 0 : remainder;
  if (shift > 0 && position < remainder_start_ + remainder) {
    return {full_windows_, remainder_start_, remainder};
  }
  const int64_t number = (position - shift) / window_rows();
  return {number, number * window_rows() + shift, window_rows()};
}

int64_t WindowedShuffle::FirstRowOf(const Window& window, int64_t span) const {
  const int64_t place = window.number * window_spans_ + span;
  return (place < spans_.size() ? spans_(place) : place) * span_rows_;  // The short span is last.
}

int64_t WindowedShuffle::operator()(int64_t position) {
  if (position < current_.start || position >= current_.start + current_.rows) {
    current_ = WindowAt(position);
    const bool is_full = current_.number < full_windows_;
    within_ = Permutation(is_full ? span_rows_ : current_.rows, key_, current_.number);
  }
  const int64_t offset = position - current_.start;
  if (current_.number == full_windows_) {
    const int64_t place = within_(offset);
    return FirstRowOf(current_, place / span_rows_) + place % span_rows_;
  }
  const int64_t first = FirstRowOf(current_, offset % window_spans_);
  const int64_t rotation = Below(Derive(~key_, first), span_rows_);
  return first + (within_(offset / window_spans_) + rotation) % span_rows_;
}

int64_t WindowedShuffle::VisitWindow(int64_t position, int64_t first, int64_t stride,
                                     absl::FunctionRef<void(RowRange)> visit) const {
  const Window window = WindowAt(position);
  const int64_t lanes = window.number < full_windows_ ? std::gcd(window_spans_, stride) : 1;
  for (int64_t span = 0; span * span_rows_ < window.rows; ++span) {
    if ((window.start + span - first) % lanes != 0) continue;
    const int64_t row = FirstRowOf(window, span);
    visit({row, std::min(span_rows_, rows_ - row)});
  }
  return window.start + window.rows;
}

}  // namespace tf_databuf
