#include "kernels/core/snapshot/chunk_encoder.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/core/crc32c.h"
#include "kernels/core/snapshot/compression.h"
#include "kernels/core/snapshot/schema.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Shorter rows gain little from being compressed alone, and are several times slower to read.
constexpr int64_t kMinCompressedRowBytes = 512;

EncodedChunk Plain(std::string elements, int width) {
  ChunkInfo info;
  info.count = elements.size() / width;
  info.width = width;
  return {info, std::move(elements)};
}

template <typename Narrow, typename Full>
void SubtractBase(Full base, EncodedChunk* chunk) {
  const int64_t count = chunk->info.count;
  std::string narrowed(count * sizeof(Narrow), '\0');
  const char* __restrict in = chunk->bytes.data();
  char* __restrict out = narrowed.data();
  for (int64_t i = 0; i < count; ++i) {
    const Narrow value = static_cast<Narrow>(LoadUnaligned<Full>(in + i * sizeof(Full)) - base);
    std::memcpy(out + i * sizeof(Narrow), &value, sizeof(Narrow));
  }
  chunk->info.base = static_cast<uint64_t>(base);
  chunk->info.width = sizeof(Narrow);
  chunk->bytes = std::move(narrowed);
}

template <typename T>
void NarrowAs(EncodedChunk* chunk) {
  using Unsigned = std::make_unsigned_t<T>;
  T low = std::numeric_limits<T>::max(), high = std::numeric_limits<T>::min();
  const char* in = chunk->bytes.data();
  for (int64_t i = 0, count = chunk->info.count; i < count; ++i) {
    const T value = LoadUnaligned<T>(in + i * sizeof(T));
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (low > high) return;
  const Unsigned base = low;
  const uint64_t range = static_cast<Unsigned>(static_cast<Unsigned>(high) - base);
  if (range >> 8 == 0) {
    SubtractBase<uint8_t>(base, chunk);
  } else if (range >> 16 == 0 && sizeof(T) > 2) {
    SubtractBase<uint16_t>(base, chunk);
  } else if (range >> 32 == 0 && sizeof(T) > 4) {
    SubtractBase<uint32_t>(base, chunk);
  }
}

void NarrowIntegers(absl::string_view dtype, EncodedChunk* chunk) {
  if (dtype == "int16") NarrowAs<int16_t>(chunk);
  if (dtype == "int32") NarrowAs<int32_t>(chunk);
  if (dtype == "int64") NarrowAs<int64_t>(chunk);
  if (dtype == "uint16") NarrowAs<uint16_t>(chunk);
  if (dtype == "uint32") NarrowAs<uint32_t>(chunk);
  if (dtype == "uint64") NarrowAs<uint64_t>(chunk);
}

void CompressWhole(Codec codec, EncodedChunk* chunk) {
  std::string compressed;
  (codec == Codec::kSnappy ? AppendSnappy : AppendZlib)(chunk->bytes, &compressed);
  if (compressed.size() >= chunk->bytes.size()) return;
  chunk->info.codec = codec;
  chunk->bytes = std::move(compressed);
}

// Judges by four samples, so that data that does not compress costs next to nothing.
bool LooksLikeItHalves(absl::string_view bytes) {
  size_t sampled = 0;
  std::string compressed;
  for (int eighths : {1, 3, 5, 7}) {
    const absl::string_view sample = bytes.substr(bytes.size() / 8 * eighths, 4096);
    AppendSnappy(sample, &compressed);
    sampled += sample.size();
  }
  return compressed.size() <= sampled / 2;
}

void CompressRowsIfThatHalves(int64_t rows, absl::FunctionRef<int64_t(int64_t)> row_end,
                              EncodedChunk* chunk) {
  const absl::string_view bytes = chunk->bytes;
  if (static_cast<int64_t>(bytes.size()) < rows * kMinCompressedRowBytes) return;
  if (!LooksLikeItHalves(bytes)) return;
  std::string compressed(4 * rows, '\0');
  for (int64_t row = 0, begin = 0; row < rows; ++row) {
    const int64_t end = row_end(row) * chunk->info.width;
    AppendSnappy(bytes.substr(begin, end - begin), &compressed);
    if (compressed.size() > bytes.size() / 2) return;
    const auto stored_end = static_cast<uint32_t>(compressed.size() - 4 * rows);
    std::memcpy(&compressed[4 * row], &stored_end, 4);
    begin = end;
  }
  chunk->info.codec = Codec::kSnappyRows;
  chunk->bytes = std::move(compressed);
}

EncodedChunk Finish(EncodedChunk chunk) {
  chunk.info.size = chunk.bytes.size();
  chunk.checksums = Crc32cOfPages(chunk.bytes, kPageBytes);
  return chunk;
}

}  // namespace

absl::StatusOr<Compression> ParseCompression(absl::string_view name) {
  if (name == "NONE") return Compression::kNone;
  if (name == "AUTO") return Compression::kAuto;
  if (name == "SNAPPY") return Compression::kSnappy;
  if (name == "GZIP") return Compression::kGzip;
  return absl::InvalidArgumentError(absl::StrCat("Unknown compression \"", name, "\"."));
}

EncodedChunk EncodedAs(Codec codec, int64_t count, int width, std::string bytes) {
  return Finish({{0, count, 0, static_cast<uint8_t>(width), codec}, std::move(bytes)});
}

EncodedChunk EncodeStructure(std::string integers) {
  EncodedChunk chunk = Plain(std::move(integers), sizeof(int64_t));
  NarrowAs<int64_t>(&chunk);
  return Finish(std::move(chunk));
}

EncodedChunk EncodeValues(std::string elements, absl::string_view dtype, int width, int64_t rows,
                          absl::FunctionRef<int64_t(int64_t)> row_end, Compression compression) {
  EncodedChunk chunk = Plain(std::move(elements), width);
  if (compression != Compression::kNone) NarrowIntegers(dtype, &chunk);
  if (chunk.bytes.size() <= kMaxCompressedBytes) {
    if (compression == Compression::kAuto) CompressRowsIfThatHalves(rows, row_end, &chunk);
    if (compression == Compression::kSnappy) CompressWhole(Codec::kSnappy, &chunk);
    if (compression == Compression::kGzip) CompressWhole(Codec::kZlib, &chunk);
  }
  return Finish(std::move(chunk));
}

}  // namespace tf_databuf
