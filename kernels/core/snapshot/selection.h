// Rows that have been found and checked, ready to be copied out column by column.

#ifndef KERNELS_CORE_SNAPSHOT_SELECTION_H_
#define KERNELS_CORE_SNAPSHOT_SELECTION_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/executor.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/row_shapes.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

class Selection;

// Where one table keeps the columns that are read from it, which may be numbered otherwise there.
class ColumnMap {
 public:
  struct Entry {
    const Column* declared = nullptr;  // Null if the table lacks the column.
    int64_t row_elements = 0;
    std::array<int, kNumStreams> chunks{};
  };

  // `columns` has the table's number for each, or -1. `folder` and `schema` must outlive it.
  ColumnMap(const std::string& folder, const Schema& schema, absl::Span<const int> columns);

  const std::string& folder() const { return folder_; }
  const Entry& operator[](int column) const { return entries_[column]; }

 private:
  const std::string& folder_;
  std::vector<Entry> entries_;
};

// Is called with the number of a string, and its bytes, which last only for the call.
using StringVisitor = absl::FunctionRef<void(int64_t, absl::string_view)>;

// One column of a selection, row by row. Thread-safe. Valid as long as its selection is.
class SelectedColumn {
 public:
  const RowShapes& shapes() const { return shapes_; }

  // Copies the elements of row `i`, which have a fixed width.
  absl::Status Copy(int64_t i, char* out) const;

  // Copies `count` of those elements, from the `first` on, which must exist. A row that is
  // compressed is copied to `whole` first, unless an earlier call has left it there.
  absl::Status CopyPart(int64_t i, int64_t first, int64_t count,
                        absl::FunctionRef<std::string&()> whole, char* out) const;

  // Visits the strings of row `i`.
  absl::Status VisitStrings(int64_t i, StringVisitor visit) const;

 private:
  friend class Selection;

  struct Place {
    const ColumnMap* map;
    const LoadedBlock* block;
    int64_t row;
    int64_t begin;  // Its first element in the block.
    int64_t count;
  };

  SelectedColumn(const Selection& selection, int column)
      : selection_(&selection), column_(column) {}

  const Selection* selection_;
  int column_;
  RowShapes shapes_;
  std::vector<Place> places_;
};

// The columns of a row may lie in several tables. Those that always lie together form a strand.
// Thread-safe once it is built. What it is given must outlive it.
class Selection {
 public:
  // `strands` has a number for each column.
  Selection(const Schema& schema, absl::Span<const int> strands, int64_t size)
      : schema_(&schema), strands_(strands), size_(size) {}

  // Starts the next strand, whose rows have to add up to size().
  void BeginStrand(size_t expected_runs) { runs_.emplace_back().reserve(expected_runs); }

  // Appends `count` consecutive rows of a block, the first of which has this position.
  void Add(const ColumnMap& map, const LoadedBlock& block, int32_t first, int32_t count,
           int64_t position) {
    runs_.back().push_back({&map, &block, first, count, position});
  }
  // Whatever its blocks need in order to last.
  void Keep(std::shared_ptr<const void> owner) { kept_.push_back(std::move(owner)); }

  int64_t size() const { return size_; }
  int64_t num_runs(int column) const { return runs_of(column).size(); }
  const Schema& schema() const { return *schema_; }

  // Copies all rows of a column whose shape and element width are fixed.
  absl::Status CopyFixed(int column, char* out, Executor& executor) const;

  // Visits all strings of a column whose shape is fixed, on any threads.
  absl::Status VisitFixed(int column, StringVisitor visit, Executor& executor) const;

  // Any column.
  absl::StatusOr<SelectedColumn> Open(int column) const;

  // The first dimension of each row of a column that has one. Only shapes need to be loaded.
  absl::Status CopyLengths(int column, int64_t* out) const;

  // To be called after copying: DataLoss if a file failed meanwhile, and the copies are wrong.
  absl::Status CheckFiles() const;

 private:
  friend class SelectedColumn;

  struct Run {
    const ColumnMap* map;
    const LoadedBlock* block;
    int32_t first;
    int32_t count;
    int64_t position;  // Of its first row in the selection.

    const Chunk& chunk(int column, Stream stream) const {
      return block->chunks[(*map)[column].chunks[stream]];
    }
  };

  const std::vector<Run>& runs_of(int column) const { return runs_[strands_[column]]; }

  // Calls work(run, first row, count, position) for the positions [begin, end) of a column whose
  // shape is fixed, until it gives false for a malformed row.
  template <typename Work>
  absl::Status ForEachRun(int column, int64_t begin, int64_t end, Work work) const;
  template <typename T>
  bool CopyScalars(int column, char* out) const;
  bool VisitEntries(int column, StringVisitor visit) const;

  // Whether the rows lie apart, and are few enough for the cache to hold a line of each.
  bool is_scattered(int column) const {
    return size_ <= std::min<int64_t>(4096, 2 * num_runs(column));
  }

  absl::Status Malformed(const ColumnMap& map, const LoadedBlock& block, int column) const;

  const Schema* schema_;
  absl::Span<const int> strands_;
  int64_t size_;
  std::vector<std::vector<Run>> runs_;  // By strand.
  std::vector<std::shared_ptr<const void>> kept_;
};

// What a string counts for in CopyInParallel().
inline constexpr int64_t kTypicalStringBytes = 256;

// Calls work(begin, end) for pieces of [0, rows), on as many threads as copying `bytes` is worth.
absl::Status CopyInParallel(Executor& executor, int64_t rows, int64_t bytes,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> work);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SELECTION_H_
