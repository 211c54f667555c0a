// Chooses and applies a chunk's encoding.

#ifndef KERNELS_CORE_SNAPSHOT_CHUNK_ENCODER_H_
#define KERNELS_CORE_SNAPSHOT_CHUNK_ENCODER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/snapshot/chunk.h"

namespace tf_databuf {

enum class Compression { kNone, kAuto, kSnappy, kGzip };

// From "NONE", "AUTO", "SNAPPY" or "GZIP".
absl::StatusOr<Compression> ParseCompression(absl::string_view name);

struct EncodedChunk {
  ChunkInfo info;
  std::string bytes;
  std::vector<uint32_t> checksums;  // One for each page.
};

// For `bytes` that are encoded already.
EncodedChunk EncodedAs(Codec codec, int64_t count, int width, std::string bytes);

// Encodes offsets or dimensions, given as int64. They always stay addressable.
EncodedChunk EncodeStructure(std::string integers);

// Encodes the elements of `rows` rows. `row_end(i)` counts the elements up to the end of row i.
EncodedChunk EncodeValues(std::string elements, absl::string_view dtype, int width, int64_t rows,
                          absl::FunctionRef<int64_t(int64_t)> row_end, Compression compression);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_CHUNK_ENCODER_H_
