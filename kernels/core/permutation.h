// The shuffle order that snapshots, buckets and the loader share.

#ifndef KERNELS_CORE_PERMUTATION_H_
#define KERNELS_CORE_PERMUTATION_H_

#include <array>
#include <cstdint>

#include "absl/types/span.h"

namespace tf_databuf {

// A pseudorandom permutation of [0, size) that is evaluated at any position in constant time and
// memory. Immutable, and so thread-safe.
class Permutation {
 public:
  static constexpr int64_t kMaxSize = int64_t{1} << 62;

  // Requires 0 <= size <= kMaxSize.
  Permutation(int64_t size, uint64_t seed, uint64_t epoch);

  int64_t size() const { return size_; }

  // Requires 0 <= position < size().
  int64_t operator()(int64_t position) const;

  // The same for as many positions from `first` on as `values` takes, only faster.
  void Fill(int64_t first, absl::Span<int64_t> values) const;

 private:
  template <size_t kCount>
  void Scramble(std::array<uint64_t, kCount>& values) const;

  static constexpr int kRoundPairs = 4;
  static constexpr int kMaxTableSize = 256;

  int64_t size_;
  int low_bits_ = 0;
  uint64_t high_size_ = 0;
  std::array<uint64_t, 2 * kRoundPairs> keys_{};
  std::array<uint8_t, kMaxTableSize> table_{};
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PERMUTATION_H_
