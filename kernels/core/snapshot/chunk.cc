#include "kernels/core/snapshot/chunk.h"

#include "kernels/core/snapshot/compression.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {
namespace {

// Neither codec can shrink its input further.
constexpr int64_t kMaxRatio = 1100;

template <typename Narrow, typename Full>
void AddBase(const char* stored, int64_t count, uint64_t base, char* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<Full>(static_cast<Full>(base) +
                                         LoadUnaligned<Narrow>(stored + i * sizeof(Narrow)));
    std::memcpy(out + i * sizeof(Full), &value, sizeof(Full));
  }
}

bool IsIntegerWidth(int width) { return width == 1 || width == 2 || width == 4 || width == 8; }

}  // namespace

bool ChunkInfo::IsPlausible(int full_width, int64_t rows) const {
  const bool narrowed = width < full_width && IsIntegerWidth(width) && IsIntegerWidth(full_width);
  if (!narrowed && (width != full_width || base != 0)) return false;
  if (count < 0 || count > 2 * kMaxValueBytes || size < 0) return false;
  const int64_t decoded = count * width;
  if (codec == Codec::kRaw) return size == decoded;
  if (codec > Codec::kSnappyRows || decoded > kMaxCompressedBytes || size > decoded) return false;
  return decoded <= size * kMaxRatio && (codec != Codec::kSnappyRows || size >= 4 * rows);
}

bool ChunkInfo::IsPlausibleWith(const ChunkInfo& entries) const {
  return codec == Codec::kCodes && width >= 1 && width <= 16 && base == 0 && count >= 0 &&
         count <= kMaxValueBytes && size == CodeBytes(count, width) &&
         entries.codec == Codec::kDictionary && entries.width == 1 && entries.base == 0 &&
         static_cast<size_t>(entries.count) <= kMaxEntries && entries.size >= 4 * entries.count &&
         entries.size <= entries.count * static_cast<int64_t>(4 + kMaxEntryBytes);
}

Chunk Chunk::InPlace(const ChunkInfo& info, const char* stored, int64_t rows) {
  Chunk chunk;
  chunk.data_ = stored;
  chunk.size_ = info.size;
  chunk.count_ = info.count;
  chunk.base_ = info.base;
  chunk.width_ = info.width;
  chunk.codec_ = info.codec;
  if (info.codec == Codec::kSnappyRows) {
    chunk.table_size_ = static_cast<int32_t>(4 * rows);
  } else if (info.codec == Codec::kDictionary) {
    chunk.table_size_ = static_cast<int32_t>(4 * info.count);
  }
  return chunk;
}

absl::StatusOr<Chunk> Chunk::Open(const ChunkInfo& info, const char* stored, int64_t rows,
                                  std::vector<Bytes>* buffers) {
  Chunk chunk = InPlace(info, stored, rows);
  if (info.is_compressed_whole()) {
    const absl::Span<char> buffer = buffers->emplace_back(info.count * info.width).span();
    const auto uncompress = info.codec == Codec::kSnappy ? UncompressSnappy : UncompressZlib;
    if (!uncompress(absl::string_view(stored, info.size), buffer)) {
      return absl::DataLossError("cannot be uncompressed");
    }
    chunk.data_ = buffer.data();
    chunk.size_ = buffer.size();
  }
  return chunk;
}

void Chunk::Widen(const char* stored, int64_t count, int full_width, char* out) const {
  if (count == 0) return;
  switch (width_ << 8 | full_width) {
    case 0x102:
      return AddBase<uint8_t, uint16_t>(stored, count, base_, out);
    case 0x104:
      return AddBase<uint8_t, uint32_t>(stored, count, base_, out);
    case 0x108:
      return AddBase<uint8_t, uint64_t>(stored, count, base_, out);
    case 0x204:
      return AddBase<uint16_t, uint32_t>(stored, count, base_, out);
    case 0x208:
      return AddBase<uint16_t, uint64_t>(stored, count, base_, out);
    case 0x408:
      return AddBase<uint32_t, uint64_t>(stored, count, base_, out);
    default:
      std::memcpy(out, stored, count * width_);
  }
}

bool Chunk::UncompressRow(int64_t row, int64_t size, char* out) const {
  const int64_t begin = StartOfCompressed(row), end = StartOfCompressed(row + 1);
  return begin <= end && end <= size_ &&
         UncompressSnappy(absl::string_view(data_ + begin, end - begin), absl::MakeSpan(out, size));
}

bool Chunk::CopyRow(int64_t row, int64_t begin, int64_t count, int full_width, char* out) const {
  if (!compressed_by_row()) {
    Copy(begin, count, full_width, out);
    return true;
  }
  if (width_ == full_width) return UncompressRow(row, count * width_, out);
  std::string narrow(count * width_, '\0');
  if (!UncompressRow(row, narrow.size(), narrow.data())) return false;
  Widen(narrow.data(), count, full_width, out);
  return true;
}

bool Chunk::ViewRow(int64_t row, int64_t begin, int64_t count, std::string* scratch,
                    absl::string_view* out) const {
  if (!compressed_by_row()) {
    *out = absl::string_view(data_ + begin, count);
    return true;
  }
  scratch->resize(count);
  *out = *scratch;
  return UncompressRow(row, count, scratch->data());
}

}  // namespace tf_databuf
