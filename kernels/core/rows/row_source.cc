#include "kernels/core/rows/row_source.h"

#include <numeric>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

RowSource Whole(const Table& table, RowSource::Opener open) {
  const Metadata& metadata = table.metadata();
  std::vector<int> columns(metadata.schema.size());
  std::iota(columns.begin(), columns.end(), 0);
  return {absl::StrCat("Snapshot ", table.folder()),
          metadata.Identity(),
          metadata.FormerIdentity(),
          metadata.schema,
          metadata.contents.bytes,
          {{std::move(open), table.rows(), std::move(columns)}},
          /*cache_name=*/"",
          WholeTable(0, table.rows()),
          std::vector<int>(metadata.schema.size())};
}

}  // namespace

RowSource::Opener RowSource::AmongOpenTables(std::shared_ptr<OpenTables> open_tables,
                                             std::string folder, std::string identity) {
  return [=](const TableOptions& options, OpenTables::Check check) {
    return open_tables->Open(folder, identity, options, check);
  };
}

RowSource RowSource::Of(std::shared_ptr<Table> table) {
  return Whole(*table, [table](const TableOptions&, OpenTables::Check) { return table; });
}

RowSource RowSource::Of(const Table& table, std::shared_ptr<OpenTables> open_tables) {
  return Whole(
      table, AmongOpenTables(std::move(open_tables), table.folder(), table.metadata().Identity()));
}

absl::StatusOr<RowSource> RowSource::OfShard(Table& table, std::shared_ptr<OpenTables> open_tables,
                                             int64_t rank) {
  TDB_ASSIGN_OR_RETURN(const std::vector<RowRange> ranges, table.RowsOfShard(rank));
  std::vector<Arranged> parts;
  for (const RowRange& range : ranges) {
    TDB_ASSIGN_OR_RETURN(std::unique_ptr<Pick> pick, PickRange(range.first, 1, range.count));
    parts.push_back(Picked(WholeTable(0, table.rows()), std::move(pick)));
  }
  RowSource source = Of(table, std::move(open_tables));
  source.tables[0].numbering = Table::Numbering::kStored;
  TDB_ASSIGN_OR_RETURN(source.arrangement, Concatenated(std::move(parts)));
  return source;
}

}  // namespace tf_databuf
