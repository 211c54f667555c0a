#ifndef KERNELS_CORE_BUFFER_INTERLEAVE_H_
#define KERNELS_CORE_BUFFER_INTERLEAVE_H_

#include <cstddef>

#include "absl/types/span.h"
#include "kernels/core/executor.h"

namespace tf_databuf {

// Stacks each `depth` frames of `count` > 0 values along a last axis, into the next of `to`: the
// first value of each frame, then the second of each, and so on. Nothing has to be aligned.
// `threads` is null, or shares the work where there is much.
void Interleave(absl::Span<const char* const> frames, size_t depth, size_t count,
                size_t value_bytes, absl::Span<void* const> to, Executor* threads);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_INTERLEAVE_H_
