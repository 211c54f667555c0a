// A chunk is one array of one block: the unit of encoding.

#ifndef KERNELS_CORE_SNAPSHOT_CHUNK_H_
#define KERNELS_CORE_SNAPSHOT_CHUNK_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/core/bytes.h"

namespace tf_databuf {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "The format is little-endian.");

// The numbers are part of the format.
enum class Codec : uint8_t {
  kRaw = 0,
  kSnappy = 1,
  kZlib = 2,
  kSnappyRows = 3,  // Each row by itself, so that one can be read without the others.
  // Strings that repeat: a code for each in place of their ends, and entries in place of their
  // bytes.
  kCodes = 4,
  kDictionary = 5,
};

inline constexpr size_t kMaxEntries = 65535;
inline constexpr size_t kMaxEntryBytes = 4096;

// The size of `count` codes of `bits` each. The slack lets a reader load four bytes for any code.
inline int64_t CodeBytes(int64_t count, int bits) { return (count * bits + 7) / 8 + 3; }

struct ChunkInfo {
  int64_t size = 0;   // As stored.
  int64_t count = 0;  // Of elements.
  uint64_t base = 0;  // Narrowed integers are stored as their distance from this.
  uint8_t width = 0;  // Of an element as stored: in bytes, but for codes in bits.
  Codec codec = Codec::kRaw;

  // Whether a chunk of `rows` rows, of elements `full_width` bytes wide, can be like this. What a
  // plausible chunk decodes to is bounded by its stored size.
  bool IsPlausible(int full_width, int64_t rows) const;

  bool is_compressed_whole() const { return codec == Codec::kSnappy || codec == Codec::kZlib; }

  // Whether this chunk can be the codes for the dictionary in `entries`.
  bool IsPlausibleWith(const ChunkInfo& entries) const;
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

// memcpy(), without a call for the sizes that most strings have.
inline void CopyBytes(char* to, const char* from, size_t size) {
  if (size >= 8 && size <= 16) {
    std::memcpy(to, from, 8);
    std::memcpy(to + size - 8, from + size - 8, 8);
  } else if (size > 0) {
    std::memcpy(to, from, size);
  }
}

// Reads elements from bytes that it does not own. Cheap to copy, and thread-safe.
class Chunk {
 public:
  Chunk() = default;

  // `info` must be plausible. A chunk that was compressed as a whole is uncompressed into a new
  // one of `buffers`, and any other is read in place. Does not look at the checksum.
  static absl::StatusOr<Chunk> Open(const ChunkInfo& info, const char* stored, int64_t rows,
                                    std::vector<Bytes>* buffers);

  // The same for one that was not compressed as a whole. Touches no byte.
  static Chunk InPlace(const ChunkInfo& info, const char* stored, int64_t rows);

  int64_t count() const { return count_; }
  bool compressed_by_row() const { return codec_ == Codec::kSnappyRows; }
  bool holds_codes() const { return codec_ == Codec::kCodes; }

  // Of a chunk that is compressed by row: where in it a row starts, or the last one ends.
  int64_t StartOfCompressed(int64_t row) const {
    return int64_t{table_size_} + (row == 0 ? 0 : LoadUnaligned<uint32_t>(data_ + 4 * (row - 1)));
  }

  // Of a chunk that holds that many codes.
  uint32_t Code(int64_t index) const {
    const int64_t bit = index * width_;
    return LoadUnaligned<uint32_t>(data_ + bit / 8) >> bit % 8 & ((1 << width_) - 1);
  }

  // Of a dictionary. False if it has no such entry, or a malformed one.
  bool ViewEntry(uint32_t code, absl::string_view* out) const {
    if (code >= count_) return false;
    const int64_t begin = code == 0 ? 0 : LoadUnaligned<uint32_t>(data_ + 4 * (code - 1));
    const int64_t end = LoadUnaligned<uint32_t>(data_ + 4 * code);
    if (static_cast<size_t>(end - begin) > kMaxEntryBytes || end > size_ - table_size_)
      return false;
    *out = absl::string_view(data_ + table_size_ + begin, end - begin);
    return true;
  }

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
    const int shift = holds_codes() ? 3 : 0;
    const auto start = reinterpret_cast<uintptr_t>(data_) + (begin * width_ >> shift);
    __builtin_prefetch(reinterpret_cast<const char*>(start));
    if (count == 1) return;
    __builtin_prefetch(reinterpret_cast<const char*>(start + (count * width_ >> shift) - 1));
  }

 private:
  void Widen(const char* stored, int64_t count, int full_width, char* out) const;
  bool UncompressRow(int64_t row, int64_t size, char* out) const;

  const char* data_ = nullptr;
  int64_t size_ = 0;
  int64_t count_ = 0;
  uint64_t base_ = 0;
  int32_t table_size_ = 0;  // Of the ends of compressed rows, or of entries, that come first.
  uint8_t width_ = 0;
  Codec codec_ = Codec::kRaw;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_CHUNK_H_
