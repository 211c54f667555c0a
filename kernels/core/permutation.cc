#include "kernels/core/permutation.h"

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

int64_t Permutation::operator()(int64_t position) const {
  if (size_ <= kMaxTableSize) return table_[position];
  // A Feistel network on the smallest grid of high_size_ x 2^low_bits_ cells that covers the
  // range. The few values that land beyond the range go through it again.
  const uint64_t low_mask = (uint64_t{1} << low_bits_) - 1;
  uint64_t value = position;
  do {
    uint64_t high = value >> low_bits_;
    uint64_t low = value & low_mask;
    for (int pair = 0; pair < kRoundPairs; ++pair) {
      low = (low + Mix(keys_[2 * pair] + high)) & low_mask;
      high += Below(Mix(keys_[2 * pair + 1] + low), high_size_);
      if (high >= high_size_) high -= high_size_;
    }
    value = high << low_bits_ | low;
  } while (value >= static_cast<uint64_t>(size_));
  return static_cast<int64_t>(value);
}

}  // namespace tf_databuf
