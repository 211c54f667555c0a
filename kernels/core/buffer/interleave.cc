#include "kernels/core/buffer/interleave.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace tf_databuf {
namespace {

using Frames = absl::Span<const char* const>;

constexpr size_t kLineBytes = 64;
// Threads slow down a draw of 32 Atari transitions, 2 MB, and speed up one of 256, 14 MB.
constexpr size_t kMinSharedBytes = 8 << 20;
// A task takes about as long as a thread to wake. A few threads use up the bandwidth of memory.
constexpr size_t kBytesPerTask = 192 << 10;
constexpr int64_t kMaxThreads = 4;

// The values [first, count).
inline void InterleaveAny(Frames frames, size_t first, size_t count, size_t value_bytes, char* to) {
  for (size_t k = 0; k < frames.size(); ++k) {
    const char* const from = frames[k];
    for (size_t i = first; i < count; ++i) {
      std::memcpy(to + (i * frames.size() + k) * value_bytes, from + i * value_bytes, value_bytes);
    }
  }
}

// With the depth a constant, the compiler turns the inner loops into vector shuffles. Asking for a
// line of each following frame meanwhile halves the time, which is spent waiting for memory.
template <typename Value, size_t kDepth>
void InterleaveFixed(Frames frames, Frames following, size_t count, char* __restrict to) {
  constexpr size_t kLine = kLineBytes / sizeof(Value);
  std::array<const char*, kDepth> from, ahead;
  std::memcpy(from.data(), frames.data(), sizeof(from));
  std::memcpy(ahead.data(), following.data(), sizeof(ahead));
  size_t first = 0;
  for (; first + kLine <= count; first += kLine) {
#pragma GCC unroll 8
    for (const char* frame : ahead) __builtin_prefetch(frame + first * sizeof(Value), 0, 2);
    for (size_t j = 0; j < kLine; ++j) {
#pragma GCC unroll 8
      for (size_t k = 0; k < kDepth; ++k) {
        Value value;
        std::memcpy(&value, from[k] + (first + j) * sizeof(Value), sizeof(Value));
        std::memcpy(to + ((first + j) * kDepth + k) * sizeof(Value), &value, sizeof(Value));
      }
    }
  }
  InterleaveAny(frames, first, count, sizeof(Value), to);
}

template <typename Value>
void InterleaveAs(Frames frames, Frames following, size_t count, char* to) {
  switch (frames.size()) {
    case 2:
      return InterleaveFixed<Value, 2>(frames, following, count, to);
    case 3:
      return InterleaveFixed<Value, 3>(frames, following, count, to);
    case 4:
      return InterleaveFixed<Value, 4>(frames, following, count, to);
    case 8:
      return InterleaveFixed<Value, 8>(frames, following, count, to);
    default:
      return InterleaveAny(frames, 0, count, sizeof(Value), to);
  }
}

void InterleaveOne(Frames frames, Frames following, size_t count, size_t value_bytes, char* to) {
  switch (value_bytes) {
    case 1:
      return InterleaveAs<uint8_t>(frames, following, count, to);
    case 2:
      return InterleaveAs<uint16_t>(frames, following, count, to);
    case 4:
      return InterleaveAs<uint32_t>(frames, following, count, to);
    case 8:
      return InterleaveAs<uint64_t>(frames, following, count, to);
    default:
      return InterleaveAny(frames, 0, count, value_bytes, to);
  }
}

}  // namespace

void Interleave(Frames frames, size_t depth, size_t count, size_t value_bytes,
                absl::Span<void* const> to, Executor* threads) {
  const size_t stack_bytes = depth * count * value_bytes;
  const bool is_shared = threads && to.size() * stack_bytes >= kMinSharedBytes;
  const size_t tasks = is_shared ? to.size() / (1 + kBytesPerTask / stack_bytes) : 1;
  const auto work = [&](int64_t task) {
    const size_t end = to.size() * (task + 1) / tasks;
    for (size_t i = to.size() * task / tasks; i < end; ++i) {
      const size_t next = std::min(i + 1, end - 1);
      InterleaveOne(frames.subspan(i * depth, depth), frames.subspan(next * depth, depth), count,
                    value_bytes, static_cast<char*>(to[i]));
    }
    return absl::OkStatus();
  };
  (tasks > 1 ? ParallelFor(*threads, tasks, kMaxThreads, work) : work(0)).IgnoreError();
}

}  // namespace tf_databuf
