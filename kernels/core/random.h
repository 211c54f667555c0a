// Counter-based randomness: every value is a pure function of a few integers.
//
// Shuffle orders are built on these functions and checkpoints on the orders, so they never change.

#ifndef KERNELS_CORE_RANDOM_H_
#define KERNELS_CORE_RANDOM_H_

#include <cstdint>

namespace tf_databuf {

// A bijection in which every input bit affects every output bit (the SplitMix64 finalizer).
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The `counter`th value of the random stream named `key`, which can name a stream in turn.
constexpr uint64_t Derive(uint64_t key, uint64_t counter) {
  return Mix(Mix(key + 0x632be59bd9b4e019) + (counter + 1) * 0x9e3779b97f4a7c15);
}

// Scales 64 random bits to [0, bound). The bias is below bound / 2^64.
constexpr uint64_t Below(uint64_t bits, uint64_t bound) {
  return static_cast<uint64_t>((static_cast<__uint128_t>(bits) * bound) >> 64);
}

}  // namespace tf_databuf

#endif  // KERNELS_CORE_RANDOM_H_
