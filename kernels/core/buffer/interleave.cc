#include "kernels/core/buffer/interleave.h"

#include <array>
#include <cstdint>
#include <cstring>

namespace tf_databuf {
namespace {

using Frames = absl::Span<const char* const>;

// With the depth a constant, the compiler turns this loop into vector shuffles.
template <typename Value, size_t kDepth>
void InterleaveFixed(Frames frames, size_t count, char* __restrict to) {
  std::array<const char*, kDepth> from;
  std::memcpy(from.data(), frames.data(), sizeof(from));
  for (size_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (size_t k = 0; k < kDepth; ++k) {
      Value value;
      std::memcpy(&value, from[k] + i * sizeof(Value), sizeof(Value));
      std::memcpy(to + (i * kDepth + k) * sizeof(Value), &value, sizeof(Value));
    }
  }
}

inline void InterleaveAny(Frames frames, size_t count, size_t value_bytes, char* to) {
  for (size_t k = 0; k < frames.size(); ++k) {
    const char* const from = frames[k];
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(to + (i * frames.size() + k) * value_bytes, from + i * value_bytes, value_bytes);
    }
  }
}

template <typename Value>
void InterleaveAs(Frames frames, size_t count, char* to) {
  switch (frames.size()) {
    case 2:
      return InterleaveFixed<Value, 2>(frames, count, to);
    case 3:
      return InterleaveFixed<Value, 3>(frames, count, to);
    case 4:
      return InterleaveFixed<Value, 4>(frames, count, to);
    case 8:
      return InterleaveFixed<Value, 8>(frames, count, to);
    default:
      return InterleaveAny(frames, count, sizeof(Value), to);
  }
}

}  // namespace

void Interleave(Frames frames, size_t count, size_t value_bytes, char* to) {
  switch (value_bytes) {
    case 1:
      return InterleaveAs<uint8_t>(frames, count, to);
    case 2:
      return InterleaveAs<uint16_t>(frames, count, to);
    case 4:
      return InterleaveAs<uint32_t>(frames, count, to);
    case 8:
      return InterleaveAs<uint64_t>(frames, count, to);
    default:
      return InterleaveAny(frames, count, value_bytes, to);
  }
}

}  // namespace tf_databuf
