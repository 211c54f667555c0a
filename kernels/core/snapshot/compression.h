// Snappy and zlib, as TensorFlow ships them. Inputs are at most kMaxCompressedBytes long.

#ifndef KERNELS_CORE_SNAPSHOT_COMPRESSION_H_
#define KERNELS_CORE_SNAPSHOT_COMPRESSION_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tf_databuf {

inline constexpr int64_t kMaxCompressedBytes = int64_t{1} << 30;

void AppendSnappy(absl::string_view bytes, std::string* out);
void AppendZlib(absl::string_view bytes, std::string* out);

// False unless `compressed` is valid and fills `out` exactly.
bool UncompressSnappy(absl::string_view compressed, absl::Span<char> out);
bool UncompressZlib(absl::string_view compressed, absl::Span<char> out);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_COMPRESSION_H_
