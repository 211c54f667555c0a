#ifndef KERNELS_CORE_BUFFER_INTERLEAVE_H_
#define KERNELS_CORE_BUFFER_INTERLEAVE_H_

#include <cstddef>

#include "absl/types/span.h"

namespace tf_databuf {

// Stacks frames of `count` values along a last axis: the first value of each frame, then the second
// of each, and so on. Nothing has to be aligned.
void Interleave(absl::Span<const char* const> frames, size_t count, size_t value_bytes, char* to);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_INTERLEAVE_H_
