// A chunk is one array of one block: the unit of encoding and of checksums.

#ifndef KERNELS_CORE_SNAPSHOT_CHUNK_H_
#define KERNELS_CORE_SNAPSHOT_CHUNK_H_

#include <cstdint>
#include <cstring>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tf_databuf {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "The format is little-endian.");

// The numbers are part of the format.
enum class Codec : uint8_t {
  kRaw = 0,
  kSnappy = 1,
  kZlib = 2,
  kSnappyRows = 3,  // Each row by itself, so that one can be read without the others.
};

struct ChunkInfo {
  int64_t size = 0;   // As stored.
  int64_t count = 0;  // Of elements.
  uint64_t base = 0;  // Narrowed integers are stored as their distance from this.
  uint32_t crc = 0;
  uint8_t width = 0;  // Of an element as stored.
  Codec codec = Codec::kRaw;

  // Whether a chunk of `rows` rows, of elements `full_width` bytes wide, can be like this. What a
  // plausible chunk decodes to is bounded by its stored size.
  bool IsPlausible(int full_width, int64_t rows) const;
};

template <typename T>
T LoadUnaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

template <typename T>
void AppendBytes(T value, std::string* out) {
  out->append(reinterpret_cast<const char*>(&value), sizeof(T));
}

// Reads elements from bytes that it does not own. Cheap to copy, and thread-safe.
class Chunk {
 public:
  Chunk() = default;

  // `info` must be plausible. A chunk that was compressed as a whole is uncompressed into
  // `buffer`, and any other is read in place. Does not look at the checksum.
  static absl::StatusOr<Chunk> Open(const ChunkInfo& info, const char* stored, int64_t rows,
                                    std::string* buffer);

  int64_t count() const { return count_; }
  bool compressed_by_row() const { return row_table_size_ > 0; }

  // These two require that the chunk is not compressed by row, and that it holds the elements.
  // Integer() gives the bits of any element that is 1, 2, 4 or 8 bytes wide.
  int64_t Integer(int64_t index) const {
    const char* stored = data_ + index * width_;
    if (width_ == 1) return base_ + LoadUnaligned<uint8_t>(stored);
    if (width_ == 2) return base_ + LoadUnaligned<uint16_t>(stored);
    return base_ +
           (width_ == 4 ? LoadUnaligned<uint32_t>(stored) : LoadUnaligned<uint64_t>(stored));
  }
  void Copy(int64_t begin, int64_t count, int full_width, char* out) const {
    Widen(data_ + begin * width_, count, full_width, out);
  }

  // Copies the elements [begin, begin + count) that make up `row`. False if they are malformed.
  bool CopyRow(int64_t row, int64_t begin, int64_t count, int full_width, char* out) const;

  // The same for elements of one byte, without a copy where that is possible.
  bool ViewRow(int64_t row, int64_t begin, int64_t count, std::string* scratch,
               absl::string_view* out) const;

  // Asks for the first and the last of these elements, which need not exist.
  void Prefetch(int64_t begin, int64_t count) const {
    const auto start = reinterpret_cast<uintptr_t>(data_) + begin * width_;
    __builtin_prefetch(reinterpret_cast<const char*>(start));
    __builtin_prefetch(reinterpret_cast<const char*>(start + count * width_ - 1));
  }

 private:
  void Widen(const char* stored, int64_t count, int full_width, char* out) const;
  bool UncompressRow(int64_t row, int64_t size, char* out) const;

  const char* data_ = nullptr;
  int64_t size_ = 0;
  int64_t count_ = 0;
  uint64_t base_ = 0;
  int32_t row_table_size_ = 0;
  int32_t width_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_CHUNK_H_
