// The columns of a snapshot, and the limits of the format.

#ifndef KERNELS_CORE_SNAPSHOT_SCHEMA_H_
#define KERNELS_CORE_SNAPSHOT_SCHEMA_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tf_databuf {

inline constexpr int kMaxColumns = 1 << 16;
inline constexpr int kMaxRank = 250;
inline constexpr int64_t kMaxRows = int64_t{1} << 48;
inline constexpr int64_t kMaxValueBytes = int64_t{1} << 35;  // One row of one column.

// A block is cut when it reaches either of these. Its bytes count before encoding, less what
// dictionaries save, and at least a kMaxBlockGrowth'th of them counts.
inline constexpr int64_t kBlockBytes = 1 << 20;
inline constexpr int64_t kMaxBlockRows = 1 << 20;
inline constexpr int64_t kMaxBlockGrowth = 16;

// A chunk has a checksum for each piece of this size.
inline constexpr int64_t kPageBytes = 4096;

struct Column {
  std::string name;   // For messages.
  std::string dtype;  // TensorFlow's name for it.
  int width = 0;      // The bytes in one element; 0 if each is a string of any length.
  std::optional<std::vector<int64_t>> shape;  // None if the rank varies; -1 where a size does.

  bool holds_strings() const { return width == 0; }
  bool Admits(absl::Span<const int64_t> row_shape) const;
};

// The arrays in which a block stores a column, in their order on disk.
enum Stream {
  kShapes,      // Each row's dimensions. Only if the shape varies.
  kRowEnds,     // How many elements there are up to each row's end. Only if the shape varies.
  kStringEnds,  // How many bytes there are up to each string's end. Only for strings.
  kValues,      // The elements, or the strings' bytes.
  kNumStreams
};

// Columns that are within the limits. Numbers the chunks of a block: one for each stream of each
// column.
class Schema {
 public:
  Schema() = default;
  static absl::StatusOr<Schema> Create(std::vector<Column> columns);

  int size() const { return static_cast<int>(columns_.size()); }
  const Column& operator[](int column) const { return columns_[column]; }
  const std::vector<Column>& columns() const { return columns_; }

  // The elements in each row of `column`, or -1 if its shape varies.
  int64_t row_elements(int column) const { return row_elements_[column]; }

  int num_chunks() const { return num_chunks_; }

  // -1 if `column` has no such stream.
  int chunk(int column, Stream stream) const { return chunks_[column][stream]; }

  // The bytes in one element of a stream, before it is narrowed.
  int width(int column, Stream stream) const;

  // Whether the dtypes and shapes are the same.
  bool Matches(const Schema& other) const;

  // Such as "image: uint8[?,?,3], label: int32[]".
  std::string ToString() const;

 private:
  std::vector<Column> columns_;
  std::vector<int64_t> row_elements_;
  std::vector<std::array<int, kNumStreams>> chunks_;
  int num_chunks_ = 0;
};

// The product of `dims`, or -1 if one is negative or those other than 0 exceed `limit`.
int64_t CountElements(absl::Span<const int64_t> dims, int64_t limit);

// Such as "[?,3]".
std::string FormatShape(absl::Span<const int64_t> dims);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SCHEMA_H_
