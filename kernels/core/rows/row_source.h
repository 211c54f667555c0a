// Which rows exist: those of a stored snapshot, or of a view over any number of them.

#ifndef KERNELS_CORE_ROWS_ROW_SOURCE_H_
#define KERNELS_CORE_ROWS_ROW_SOURCE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/rows/arrangement.h"
#include "kernels/core/snapshot/open_tables.h"
#include "kernels/core/snapshot/table.h"

namespace tf_databuf {

// A description, which holds no file open. A RowReader reads it.
struct RowSource {
  using Opener =
      std::function<absl::StatusOr<std::shared_ptr<Table>>(const TableOptions&, OpenTables::Check)>;

  struct Member {
    Opener open;
    int64_t rows = 0;
    std::vector<int> columns;  // The table's number for each of the source's, or -1.
    Table::Numbering numbering = Table::Numbering::kWritten;
  };

  // Opens the snapshot in `folder`, unless it has another identity by then.
  static Opener AmongOpenTables(std::shared_ptr<OpenTables> open_tables, std::string folder,
                                std::string identity);

  // All rows of this very table, whatever a reader's options.
  static RowSource Of(std::shared_ptr<Table> table);

  // The same rows, from the table that `open_tables` has when they are read.
  static RowSource Of(const Table& table, std::shared_ptr<OpenTables> open_tables);

  // Of those, the rows of the shard whose value is the `rank`th smallest.
  static absl::StatusOr<RowSource> OfShard(Table& table, std::shared_ptr<OpenTables> open_tables,
                                           int64_t rank);

  int64_t rows() const { return arrangement->rows(); }

  std::string name;             // For messages, at the start of a sentence.
  std::string identity;         // Equal for sources of the same rows in the same order.
  std::string former_identity;  // What release 0.1 had for it.
  Schema schema;
  int64_t bytes = 0;           // Before encoding, of all that a pass in order goes over.
  std::vector<Member> tables;  // At least one.
  std::string cache_name;      // What the tables share a cache by, if there are several.
  std::shared_ptr<const Arrangement> arrangement;
  std::vector<int> strands;  // By column, as Arrangement::Separate() leaves them.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_ROW_SOURCE_H_
