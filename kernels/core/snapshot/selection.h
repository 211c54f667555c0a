// Rows of a table that have been found and checked, ready to be copied out column by column.

#ifndef KERNELS_CORE_SNAPSHOT_SELECTION_H_
#define KERNELS_CORE_SNAPSHOT_SELECTION_H_

#include <algorithm>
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

// Is called with the number of a string, and its bytes, which last only for the call.
using StringVisitor = absl::FunctionRef<void(int64_t, absl::string_view)>;

// One column of a selection, row by row. Thread-safe. Valid as long as its selection is.
class SelectedColumn {
 public:
  const RowShapes& shapes() const { return shapes_; }

  // Copies the elements of row `i`, which have a fixed width.
  absl::Status Copy(int64_t i, char* out) const;

  // Visits the strings of row `i`.
  absl::Status VisitStrings(int64_t i, StringVisitor visit) const;

 private:
  friend class Selection;

  struct Place {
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

// Thread-safe once it is built. What it is given must outlive it.
class Selection {
 public:
  Selection(const std::string& folder, const Schema& schema) : folder_(&folder), schema_(&schema) {}

  // Appends `count` consecutive rows of a block.
  void Add(const LoadedBlock& block, int64_t first, int64_t count) {
    runs_.push_back({&block, static_cast<int32_t>(first), static_cast<int32_t>(count), size_});
    size_ += count;
  }
  void Reserve(size_t runs) { runs_.reserve(runs); }
  void Keep(std::shared_ptr<const LoadedBlock> block) { kept_.push_back(std::move(block)); }

  int64_t size() const { return size_; }
  int64_t num_runs() const { return runs_.size(); }
  const Schema& schema() const { return *schema_; }

  // Copies all rows of a column whose shape and element width are fixed.
  absl::Status CopyFixed(int column, char* out, Executor& executor) const;

  // Visits all strings of a column whose shape is fixed, on any threads.
  absl::Status VisitFixed(int column, StringVisitor visit, Executor& executor) const;

  // Any column. Only its shapes are read, and only they need to be loaded if `shapes_only`.
  absl::StatusOr<SelectedColumn> Open(int column, bool shapes_only = false) const;

  // To be called after copying: DataLoss if a file failed meanwhile, and the copies are wrong.
  absl::Status CheckFiles() const;

 private:
  friend class SelectedColumn;

  struct Run {
    const LoadedBlock* block;
    int32_t first;
    int32_t count;
    int64_t position;  // Of its first row in the selection.
  };

  // Calls work(block, first row, count, position) for the positions [begin, end) of a column whose
  // shape is fixed, until it gives false for a malformed row.
  template <typename Work>
  absl::Status ForEachRun(int column, int64_t begin, int64_t end, Work work) const;
  template <typename T>
  bool CopyScalars(int chunk, char* out) const;
  bool VisitEntries(int codes, int entries, StringVisitor visit) const;

  // Whether the rows lie apart, and are few enough for the cache to hold a line of each.
  bool is_scattered() const { return size_ <= std::min<int64_t>(4096, 2 * runs_.size()); }

  absl::Status Malformed(const LoadedBlock& block, int column) const;

  const std::string* folder_;
  const Schema* schema_;
  std::vector<Run> runs_;
  std::vector<std::shared_ptr<const LoadedBlock>> kept_;
  int64_t size_ = 0;
};

// What a string counts for in CopyInParallel().
inline constexpr int64_t kTypicalStringBytes = 256;

// Calls work(begin, end) for pieces of [0, rows), on as many threads as copying `bytes` is worth.
absl::Status CopyInParallel(Executor& executor, int64_t rows, int64_t bytes,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> work);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SELECTION_H_
