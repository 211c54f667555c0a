#include "kernels/core/permutation.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/random.h"

namespace tf_databuf {

Permutation::Permutation(int64_t size, uint64_t seed, uint64_t epoch) : size_(size) {
  const uint64_t key = Derive(seed, epoch);
  if (size <= kMaxTableSize) {
    // A Feistel network over a few bits is measurably biased; Fisher-Yates is exact.
    for (int i = 0; i < size; ++i) {
      const uint64_t other = Below(Derive(key, i), i + 1);
      table_[i] = table_[other];
      table_[other] = static_cast<uint8_t>(i);
    }
    return;
  }
  low_bits_ = (64 - __builtin_clzll(size - 1)) / 2;
  high_size_ = ((size - 1) >> low_bits_) + 1;
  for (int i = 0; i < 2 * kRoundPairs; ++i) keys_[i] = Derive(key, i);
}

// A Feistel network on the smallest grid of high_size_ x 2^low_bits_ cells that covers the range.
// Each round waits for the last, so several values side by side cost little more than one.
template <size_t kCount>
void Permutation::Scramble(std::array<uint64_t, kCount>& values) const {
  const uint64_t low_mask = (uint64_t{1} << low_bits_) - 1;
  std::array<uint64_t, kCount> high, &low = values;
  for (size_t i = 0; i < kCount; ++i) high[i] = values[i] >> low_bits_;
  for (int pair = 0; pair < kRoundPairs; ++pair) {
    for (size_t i = 0; i < kCount; ++i)
      low[i] = (low[i] + Mix(keys_[2 * pair] + high[i])) & low_mask;
    for (size_t i = 0; i < kCount; ++i) {
      const uint64_t sum = high[i] + Below(Mix(keys_[2 * pair + 1] + low[i]), high_size_);
      high[i] = std::min(sum, sum - high_size_);
    }
  }
  for (size_t i = 0; i < kCount; ++i) values[i] |= high[i] << low_bits_;
}

int64_t Permutation::operator()(int64_t position) const {
  if (size_ <= kMaxTableSize) return table_[position];
  // The few values that land beyond the range go through again.
  std::array<uint64_t, 1> value = {static_cast<uint64_t>(position)};
  do {
    Scramble(value);
  } while (value[0] >= static_cast<uint64_t>(size_));
  return static_cast<int64_t>(value[0]);
}

void Permutation::Fill(int64_t first, absl::Span<int64_t> values) const {
  std::array<uint64_t, 16> some;
  size_t done = 0;
  for (; size_ > kMaxTableSize && done + some.size() <= values.size(); done += some.size()) {
    std::iota(some.begin(), some.end(), first + done);
    Scramble(some);
    for (size_t i = 0; i < some.size(); ++i) {
      values[done + i] =
          some[i] < static_cast<uint64_t>(size_) ? some[i] : (*this)(first + done + i);
    }
  }
  for (; done < values.size(); ++done) values[done] = (*this)(first + done);
}

}  // namespace tf_databuf
