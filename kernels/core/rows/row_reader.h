// Finds, loads and checks the rows of a source.

#ifndef KERNELS_CORE_ROWS_ROW_READER_H_
#define KERNELS_CORE_ROWS_ROW_READER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/rows/row_source.h"
#include "kernels/core/snapshot/selection.h"

namespace tf_databuf {

// Opens its source's first table at once, and each other when a row first needs it. Thread-safe.
// It must outlive its selections.
class RowReader {
 public:
  enum class When { kNow, kInBackground };

  // `options.columns` are numbered as in the source.
  static absl::StatusOr<std::unique_ptr<RowReader>> Open(
      std::shared_ptr<const RowSource> source, TableOptions options = {},
      OpenTables::Check check = OpenTables::Check::kEveryFile);
  ~RowReader();

  const RowSource& source() const { return *source_; }
  Executor& executor() { return tables_[0].load()->table->executor(); }

  // A row that does not exist is InvalidArgument.
  absl::StatusOr<Selection> Select(absl::Span<const int64_t> rows);

  // Starts to load, in the background, the blocks of rows that exist and will be selected soon.
  // False if they lie too scattered for that.
  bool Prefetch(absl::Span<const RowRange> ranges);

  // Judges by a few of `rows` whether there is nothing for Fetch() to do.
  bool InMemory(absl::Span<const int64_t> rows, int samples);

  // Asks the disk for the pages of rows that will be selected soon. Errors are left for Select().
  void Fetch(absl::Span<const int64_t> rows, When when);

  // The first dimension of these rows, in a column that has one. Reads no values.
  absl::Status Lengths(int column, absl::Span<const int64_t> rows, int64_t* lengths);

 private:
  struct OpenTable {
    std::shared_ptr<Table> table;
    ColumnMap map;
    Table::Numbering numbering;
  };
  class Search;
  struct StoredRow;

  RowReader(std::shared_ptr<const RowSource> source, TableOptions options, OpenTables::Check check);

  absl::StatusOr<const OpenTable*> GetTable(int number);

  // For each strand. Leaves out rows that cannot be found.
  std::vector<StoredRow> Trace(absl::Span<const int64_t> rows);

  const std::shared_ptr<const RowSource> source_;
  const TableOptions options_;
  const OpenTables::Check check_;
  std::vector<int> strands_;  // By column, counting only those with a column that is read.
  std::vector<int> leaders_;  // One column of each of those strands.
  std::vector<std::atomic<const OpenTable*>> tables_;  // Owned. A lock would not survive a fork.
  const std::shared_ptr<const void> fetches_ = std::make_shared<char>();  // Each holds a reference.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_ROW_READER_H_
