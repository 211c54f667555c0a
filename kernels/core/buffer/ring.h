// The storage of every buffer: the newest `capacity` rows, in memory that grows as they come.
//
// A row has three numbers. Its index counts from the oldest row held. Its id counts all rows ever
// appended. Its slot is its place in memory; the slots in use are always [0, size).

#ifndef KERNELS_CORE_BUFFER_RING_H_
#define KERNELS_CORE_BUFFER_RING_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/pages.h"
#include "tensorflow/core/platform/tstring.h"

namespace tf_databuf {

// What one row holds of a column: `count` bytes, or `count` strings.
struct ColumnWidth {
  size_t count;
  bool is_string;
};

// One array for each column, row after row: of bytes, or of tensorflow::tstring.
using InputColumns = absl::Span<const void* const>;
using OutputColumns = absl::Span<void* const>;

// A row's fixed-size values lie together in one record, so that a random read of all columns
// touches few cache lines. Not thread-safe. Callers pass valid indices.
class Ring {
 public:
  // Everything but the rows themselves.
  struct Position {
    int64_t size = 0;
    int64_t next_id = 0;
    int64_t oldest_slot = 0;  // Zero until the ring is full.
  };

  Ring(std::vector<ColumnWidth> columns, int64_t capacity);

  int64_t capacity() const { return capacity_; }
  size_t record_bytes() const { return record_bytes_; }
  size_t strings_per_row() const { return strings_per_row_; }

  const Position& position() const { return position_; }
  int64_t size() const { return position_.size; }
  int64_t oldest_id() const { return position_.next_id - position_.size; }
  int64_t SlotOf(int64_t index) const { return Wrap(position_.oldest_slot + index); }
  int64_t IndexOf(int64_t slot) const { return Wrap(slot + capacity_ - position_.oldest_slot); }

  // Changes nothing if it fails, which it does only for want of memory.
  absl::Status Append(InputColumns columns, int64_t rows);

  void Gather(absl::Span<const int64_t> indices, OutputColumns columns) const;

  // Frees the rows. Their ids are not used again.
  void Clear();

  // Copies out the records and the strings of all rows, oldest first.
  void Export(char* records, tensorflow::tstring* strings) const;

  // Replaces the rows with the newest that fit of an export made at `from`. They get the slots
  // that they had if the capacity is the same. Changes nothing if it fails.
  absl::Status Import(const Position& from, const char* records,
                      const tensorflow::tstring* strings);

 private:
  int64_t Wrap(int64_t slot) const { return slot < capacity_ ? slot : slot - capacity_; }
  char* Record(int64_t slot) const {
    return chunks_[slot / rows_per_chunk_].data() + slot % rows_per_chunk_ * record_bytes_;
  }
  void StoreStrings(const tensorflow::tstring* from, size_t count, size_t first);
  void LoadStrings(size_t first, size_t count, tensorflow::tstring* to) const;

  // Leaves memory for the slots [0, rows) and no more.
  absl::Status Resize(int64_t rows);

  const std::vector<ColumnWidth> columns_;
  const int64_t capacity_;
  const size_t record_bytes_;
  const size_t strings_per_row_;
  const int64_t rows_per_chunk_;

  Position position_;
  std::vector<Pages> chunks_;
  std::deque<std::string> strings_;  // `strings_per_row_` for each slot.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_RING_H_
