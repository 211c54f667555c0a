// Consecutive rows on their way into a snapshot, column by column. A single row is a batch of one.

#ifndef KERNELS_CORE_SNAPSHOT_BATCH_H_
#define KERNELS_CORE_SNAPSHOT_BATCH_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/core/executor.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

inline constexpr int64_t kMaxBatchRows = int64_t{1} << 31;

// How much of a batch is worth another thread to hash.
inline constexpr int64_t kThreadBytes = 1 << 20;

// One column of a batch.
struct Cells {
  absl::string_view bytes;             // The elements in row-major order, or the strings' bytes.
  std::vector<int64_t> string_starts;  // For strings: where each starts, and last where they end.
  std::vector<int64_t> shapes;  // Each row's, all of one rank. If the shape is fixed, just that.
};

// Fill its cells and Seal() it, as often as you like. The schema, and the bytes, must outlive it.
class Batch {
 public:
  explicit Batch(const Schema& schema);

  Cells& cells(int column) { return columns_[column].cells; }
  const Cells& cells(int column) const { return columns_[column].cells; }

  // InvalidArgument unless the cells hold `rows` rows of the schema. All that follows requires it.
  absl::Status Seal(int64_t rows);

  int64_t rows() const { return rows_; }

  // Of a column whose shape varies.
  int64_t rank(int column) const { return columns_[column].rank; }

  // How many elements, and how many of `bytes`, the rows before `row` have in a column.
  int64_t ElementsBefore(int column, int64_t row) const {
    const int64_t fixed = schema_.row_elements(column);
    return fixed >= 0 ? row * fixed : columns_[column].row_starts[row];
  }
  int64_t BytesBefore(int column, int64_t row) const {
    const int64_t elements = ElementsBefore(column, row), width = schema_[column].width;
    return width > 0 ? elements * width : cells(column).string_starts[elements];
  }

  // The size of the rows before `row`: the length of what Digest() takes in for them.
  int64_t SizeBefore(int64_t row) const {
    return row * even_bytes_ + (uneven_.empty() ? 0 : uneven_bytes_[row]);
  }

  // The end of the fewest rows from `begin` on that have `size`, or else `limit`.
  int64_t EndOf(int64_t begin, int64_t size, int64_t limit) const;

  // Continues Contents::digest, which goes row by row and so is the same for any batches.
  uint32_t Digest(uint32_t earlier, Executor& executor) const;

 private:
  struct Entry {
    Cells cells;
    int64_t rank = 0;
    std::vector<int64_t> row_starts;  // In elements, if the shape varies.
  };

  absl::Status MeasureRows(int column);
  absl::Status CheckStrings(int column) const;
  void AddSizes(int column);
  bool HoldsOneString(int column) const {
    return schema_[column].holds_strings() && schema_.row_elements(column) == 1;
  }
  uint32_t DigestOf(int64_t begin, int64_t end, uint32_t earlier) const;

  // Calls put(data, size) for each piece that a cell adds to the digest.
  template <typename Put>
  void Spell(int column, int64_t row, Put put) const;

  // Spells a column of the rows from `begin` on, each at its own place, and moves those on.
  void Scatter(int column, int64_t begin, absl::Span<char*> places) const;

  const Schema& schema_;
  std::vector<Entry> columns_;
  std::vector<int> uneven_;            // The columns that hold strings or vary in shape.
  int64_t even_bytes_ = 0;             // What the others have in each row.
  std::vector<int64_t> uneven_bytes_;  // What those have before each row.
  int64_t rows_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_BATCH_H_
