// The memory of every buffer: numbered slots for one row each, which grow in number as rows come.

#ifndef KERNELS_CORE_BUFFER_SLOTS_H_
#define KERNELS_CORE_BUFFER_SLOTS_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/pages.h"
#include "kernels/core/executor.h"
#include "tensorflow/core/platform/tstring.h"

namespace tf_databuf {

// What one row holds of a column: `count` values of `value_bytes` each, or `count` strings.
struct ColumnWidth {
  size_t count;
  bool is_string;
  size_t value_bytes = 1;

  size_t bytes() const { return is_string ? 0 : count * value_bytes; }
  size_t strings() const { return is_string ? count : 0; }
};

// One array for each column, row after row: of values, or of tensorflow::tstring.
using InputColumns = absl::Span<const void* const>;
using OutputColumns = absl::Span<void* const>;

// Rows as checkpoints hold them: one array of all their records, and one of all their strings.
struct InputRecords {
  const char* bytes;
  const tensorflow::tstring* strings;
};
struct OutputRecords {
  char* bytes;
  tensorflow::tstring* strings;
};

// A row's fixed-size values lie together in one record, so that a random read of all columns
// touches few cache lines. Not thread-safe. Callers pass slots that they have reserved.
class Slots {
 public:
  // In place of a slot, gathers as zeros and empty strings.
  static constexpr int64_t kPadding = -1;

  Slots(std::vector<ColumnWidth> columns, int64_t capacity);

  const std::vector<ColumnWidth>& columns() const { return columns_; }
  size_t record_bytes() const { return record_bytes_; }
  size_t strings_per_row() const { return strings_per_row_; }
  // Of all strings in all slots.
  int64_t string_bytes() const { return string_bytes_; }

  // Makes memory for the slots [0, count). Changes nothing if it fails.
  absl::Status Reserve(int64_t count);

  // Copies the `row`th row of `columns` into `slot`.
  void Store(int64_t slot, InputColumns columns, int64_t row);

  // Leaves out the columns that are null.
  void Gather(absl::Span<const int64_t> slots, OutputColumns columns) const;

  // Makes a row of each `depth` slots, with their values side by side along a last axis. The rows
  // go to the arrays `to` in turn. `threads` may be null.
  void GatherStacks(absl::Span<const int64_t> slots, int64_t depth, size_t column,
                    absl::Span<void* const> to, Executor* threads) const;

  // Where a column that is not of strings starts in a slot. It has no alignment.
  const char* Values(int64_t slot, size_t column) const { return Record(slot) + starts_[column]; }

  // Between a slot and the `row`th of some records.
  void Export(int64_t slot, OutputRecords to, int64_t row) const;
  void Import(int64_t slot, InputRecords from, int64_t row);

 private:
  char* Record(int64_t slot) const {
    return slabs_[slot / rows_per_slab_].data() + slot % rows_per_slab_ * record_bytes_;
  }
  void StoreStrings(const tensorflow::tstring* from, size_t count, size_t first);
  void LoadStrings(size_t first, size_t count, tensorflow::tstring* to, size_t stride = 1) const;

  std::vector<ColumnWidth> columns_;
  std::vector<size_t> starts_;  // Of each column, among a row's bytes or among its strings.
  size_t record_bytes_ = 0;
  size_t strings_per_row_ = 0;
  int64_t rows_per_slab_;

  int64_t reserved_ = 0;
  int64_t string_bytes_ = 0;
  std::vector<Pages> slabs_;         // Of `rows_per_slab_` records each.
  std::deque<std::string> strings_;  // `strings_per_row_` for each slot.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_SLOTS_H_
