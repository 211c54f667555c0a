#include "kernels/core/plans/windows.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "kernels/core/interruption.h"
#include "kernels/core/permutation.h"
#include "kernels/core/plans/windowed_shuffle.h"
#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {

Windows::Windows(const Ordering& ordering, int64_t max_rows)
    : rows_(ordering.rows), shuffle_(ordering.shuffle), key_(Derive(ordering.seed, ~uint64_t{1})) {
  if (ordering.is_windowed()) {
    const WindowSize size(rows_, ordering.bytes, ordering.window_bytes);
    span_rows_ = size.span_rows;
    max_rows = std::min(size.spans * span_rows_, kMaxRowsOfWindow);
  }
  size_ = CeilDiv(CeilDiv(rows_, span_rows_), max_rows / span_rows_);
  // Two windows, in which each span may straddle two blocks.
  if (shuffle_) cache_bytes_ = 4 * std::min(ordering.window_bytes, int64_t{1} << 50);
  const int64_t window_bytes = ordering.bytes / std::max<int64_t>(size_, 1);
  is_worth_loading_ = shuffle_ ? ordering.is_windowed() && window_bytes <= cache_bytes_ / 2
                               : window_bytes <= ordering.lookahead_bytes;
}

std::vector<RowRange> Windows::SpansOf(int64_t window) const {
  // The windows are as even as can be, since a small last one would pack badly.
  const int64_t spans = CeilDiv(rows_, span_rows_);
  const auto start_of = [&](__int128_t window) -> int64_t { return window * spans / size_; };
  const auto rows_of = [&](int64_t first, int64_t count) {
    return RowRange{first * span_rows_, std::min(count * span_rows_, rows_ - first * span_rows_)};
  };
  const int64_t first = start_of(window), count = start_of(window + 1) - first;
  if (!shuffle_ || size_ == 1) return {rows_of(first, count)};
  std::vector<int64_t> numbers(count);
  Permutation(spans, key_, 0).Fill(first, absl::MakeSpan(numbers));
  std::sort(numbers.begin(), numbers.end());
  std::vector<RowRange> ranges;
  for (const int64_t number : numbers) ranges.push_back(rows_of(number, 1));
  return ranges;
}

std::vector<int64_t> Windows::RowsOf(int64_t window) const {
  std::vector<int64_t> rows;
  for (const RowRange& span : SpansOf(window)) {
    rows.resize(rows.size() + span.count);
    std::iota(rows.end() - span.count, rows.end(), span.first);
  }
  return rows;
}

absl::StatusOr<std::vector<int64_t>> Windows::Measure(
    Executor& executor, absl::FunctionRef<absl::StatusOr<int64_t>(int64_t)> measure) const {
  const Interruption interruption;
  std::atomic<bool> failed = false;
  std::vector<int64_t> units(size_);
  TDB_RETURN_IF_ERROR(ParallelFor(executor, size_, size_, [&](int64_t window) {
    if (failed) return absl::OkStatus();
    absl::Status status = interruption.Check();
    if (status.ok()) {
      const absl::StatusOr<int64_t> measured = measure(window);
      status = measured.status();
      units[window] = measured.value_or(0);
    }
    if (!status.ok()) failed = true;
    return status;
  }));
  return units;
}

WindowSequence::WindowSequence(const Windows& windows, const std::vector<int64_t>& units,
                               int64_t epoch)
    : windows_(windows), key_(Derive(windows.key_, epoch)), order_(windows.size()), starts_{0} {
  std::iota(order_.begin(), order_.end(), 0);
  if (windows.shuffle_) Permutation(windows.size(), key_, 0).Fill(0, absl::MakeSpan(order_));
  for (const int64_t window : order_) starts_.push_back(starts_.back() + units[window]);
}

WindowSequence::Place WindowSequence::Find(int64_t unit) const {
  const int64_t slot = FindPart(starts_, unit);
  return {order_[slot], starts_[slot], starts_[slot + 1], Derive(~key_, order_[slot])};
}

void WindowSequence::LookAhead(int64_t unit, BatchRows* step) {
  if (!windows_.is_worth_loading_ || unit < horizon_) return;
  const Place here = Find(unit);
  horizon_ = here.end;
  for (const int64_t first : {here.start, here.end}) {
    if (first == starts_.back()) break;
    const std::vector<RowRange> spans = windows_.SpansOf(Find(first).window);
    step->upcoming.insert(step->upcoming.end(), spans.begin(), spans.end());
  }
}

}  // namespace tf_databuf
