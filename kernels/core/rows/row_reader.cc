#include "kernels/core/rows/row_reader.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Whether every row that `stored` can hold is one of `wanted`.
bool Fits(const Column& stored, const Column& wanted) {
  return stored.dtype == wanted.dtype && stored.width == wanted.width &&
         (stored.shape ? wanted.Admits(*stored.shape) : !wanted.shape);
}

}  // namespace

// One call of Select(). It finds the blocks of all rows first, so that they load together.
class RowReader::Search {
 public:
  explicit Search(RowReader& reader) : reader_(reader) {}

  absl::Status FindStrand(int column, absl::Span<const int64_t> wanted) {
    rows_.assign(wanted.begin(), wanted.end());
    tables_.resize(rows_.size());
    TDB_RETURN_IF_ERROR(
        reader_.source_->arrangement->Locate(column, absl::MakeSpan(rows_), tables_.data()));
    std::vector<Found>& strand = strands_.emplace_back();
    strand.reserve(rows_.size());
    for (size_t i = 0; i < rows_.size(); i += strand.back().piece.count) {
      TDB_RETURN_IF_ERROR(FindRun(column, i, &strand.emplace_back()));
    }
    return absl::OkStatus();
  }

  absl::Status LoadInto(Selection& selection) {
    TDB_RETURN_IF_ERROR(ParallelFor(
        reader_.executor(), missing_.size(), missing_.size(), [&](int64_t i) -> absl::Status {
          const auto& [table, piece] = missing_[i];
          TDB_ASSIGN_OR_RETURN(cached_.at({piece.segment, piece.block}), table->Load(piece));
          return absl::OkStatus();
        }));
    for (const std::vector<Found>& strand : strands_) {
      selection.BeginStrand(strand.size());
      int64_t position = 0;
      for (const auto& [map, piece] : strand) {
        const LoadedBlock* block = piece.resident();
        if (block == nullptr) block = cached_.at({piece.segment, piece.block}).get();
        selection.Add(*map, *block, piece.first, piece.count, position);
        position += piece.count;
      }
    }
    for (auto& entry : cached_) selection.Keep(std::move(entry.second));
    return absl::OkStatus();
  }

 private:
  struct Found {
    const ColumnMap* map;
    Table::Piece piece;
  };

  // Finds row `i`, and the rows after it that follow it in its block.
  absl::Status FindRun(int column, size_t i, Found* found) {
    const std::atomic<const OpenTable*>& slot = reader_.tables_[tables_[i]];
    if (slot == nullptr) TDB_RETURN_IF_ERROR(OpenTablesFrom(i));
    const OpenTable& open = *slot;
    Table& table = open.table->InThisProcess();
    if (table.ClosedSegmentOf(rows_[i])) TDB_RETURN_IF_ERROR(ReadIndexesFrom(i));
    if (open.map[column].declared == nullptr) {
      return absl::InvalidArgumentError("A row lacks a column that is read.");
    }
    found->map = &open.map;
    Table::Piece& piece = found->piece;
    TDB_RETURN_IF_ERROR(table.Locate(rows_[i], open.numbering, &piece));
    const int64_t limit = std::min<int64_t>(piece.count, rows_.size() - i);
    int64_t count = 1;
    while (count < limit && rows_[i + count] == rows_[i] + count &&
           tables_[i + count] == tables_[i]) {
      ++count;
    }
    piece.count = count;
    if (piece.resident() != nullptr) return absl::OkStatus();
    if (const auto [entry, added] = cached_.try_emplace({piece.segment, piece.block}); added) {
      entry->second = table.Find(piece);
      if (entry->second == nullptr) missing_.emplace_back(&table, piece);
    }
    return absl::OkStatus();
  }

  absl::Status OpenTablesFrom(size_t first) {
    std::set<int> closed;
    for (size_t i = first; i < rows_.size(); ++i) {
      if (reader_.tables_[tables_[i]] == nullptr) closed.insert(tables_[i]);
    }
    return ForEach(closed, [&](int number) { return reader_.GetTable(number).status(); });
  }

  absl::Status ReadIndexesFrom(size_t first) {
    TDB_RETURN_IF_ERROR(OpenTablesFrom(first));
    std::set<std::pair<Table*, int>> closed;
    for (size_t i = first; i < rows_.size(); ++i) {
      Table& table = reader_.tables_[tables_[i]].load()->table->InThisProcess();
      if (const auto segment = table.ClosedSegmentOf(rows_[i])) closed.emplace(&table, *segment);
    }
    return ForEach(closed, [](const auto& each) { return each.first->ReadIndex(each.second); });
  }

  template <typename T, typename Work>
  absl::Status ForEach(const std::set<T>& items, Work work) {
    const std::vector<T> listed(items.begin(), items.end());
    return ParallelFor(reader_.executor(), listed.size(), listed.size(),
                       [&](int64_t i) { return work(listed[i]); });
  }

  RowReader& reader_;
  std::vector<int64_t> rows_;  // Of the present strand, each in the table beside it.
  std::vector<int> tables_;
  std::vector<std::vector<Found>> strands_;
  std::map<std::pair<const void*, int>, std::shared_ptr<const LoadedBlock>> cached_;
  std::vector<std::pair<Table*, Table::Piece>> missing_;
};

RowReader::RowReader(std::shared_ptr<const RowSource> source, TableOptions options,
                     Shelf::Check check)
    : source_(std::move(source)),
      options_(std::move(options)),
      check_(check),
      strands_(source_->schema.size()),
      tables_(source_->tables.size()) {
  std::vector<int> numbers(source_->schema.size(), -1);
  for (const int column : *options_.columns) {
    int& number = numbers[source_->strands[column]];
    if (number < 0) {
      number = leaders_.size();
      leaders_.push_back(column);
    }
    strands_[column] = number;
  }
}

RowReader::~RowReader() {
  for (const OpenTable* table : tables_) delete table;
}

absl::StatusOr<std::unique_ptr<RowReader>> RowReader::Open(std::shared_ptr<const RowSource> source,
                                                           TableOptions options,
                                                           Shelf::Check check) {
  if (!options.columns) {
    std::vector<int>& all = options.columns.emplace(source->schema.size());
    std::iota(all.begin(), all.end(), 0);
  }
  for (const int column : *options.columns) {
    if (column >= 0 && column < source->schema.size()) continue;
    return absl::InvalidArgumentError(absl::StrCat(source->name, " has no column ", column, "."));
  }
  options.cache_name = source->cache_name;
  std::unique_ptr<RowReader> reader(new RowReader(std::move(source), std::move(options), check));
  TDB_RETURN_IF_ERROR(reader->GetTable(0).status());
  return reader;
}

absl::StatusOr<const RowReader::OpenTable*> RowReader::GetTable(int number) {
  if (const OpenTable* open = tables_[number]) return open;
  const RowSource::Member& member = source_->tables[number];
  TableOptions options = options_;
  options.columns->clear();
  std::vector<int> columns(source_->schema.size(), -1);
  for (const int column : *options_.columns) {
    columns[column] = member.columns[column];
    if (columns[column] >= 0) options.columns->push_back(columns[column]);
  }
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, member.open(options, check_));
  const Schema& stored = table->schema();
  const auto fits = [&](int column) {
    const int own = columns[column];
    if (own < 0) return columns[leaders_[strands_[column]]] < 0;  // A table has a strand whole.
    return own < stored.size() && Fits(stored[own], source_->schema[column]);
  };
  if (table->rows() != member.rows ||
      !std::all_of(options_.columns->begin(), options_.columns->end(), fits)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Snapshot ", table->folder(), " now has other columns: ", stored.ToString(), "."));
  }
  std::unique_ptr<OpenTable> open(
      new OpenTable{table, ColumnMap(table->folder(), stored, columns), member.numbering});
  const OpenTable* first = nullptr;
  return tables_[number].compare_exchange_strong(first, open.get()) ? open.release() : first;
}

absl::StatusOr<Selection> RowReader::Select(absl::Span<const int64_t> rows) {
  const int64_t size = source_->rows();
  for (const int64_t row : rows) {
    if (row >= 0 && row < size) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(source_->name, " has ", size, " rows, and so no row ", row, "."));
  }
  Search search(*this);
  for (const int column : leaders_) TDB_RETURN_IF_ERROR(search.FindStrand(column, rows));
  Selection selection(source_->schema, strands_, rows.size());
  TDB_RETURN_IF_ERROR(search.LoadInto(selection));
  return selection;
}

// An error is left for Select() to meet again.
void RowReader::Prefetch(RowRange rows) {
  for (const int column : leaders_) {
    source_->arrangement->Cover(column, rows, [this](int number, RowRange stored) {
      const OpenTable* open = GetTable(number).value_or(nullptr);
      // A reader_func may have every shard open at once, and they would crowd the cache.
      if (open != nullptr && open->numbering == Table::Numbering::kWritten)
        open->table->Prefetch(stored);
    });
  }
}

absl::Status RowReader::Lengths(int column, absl::Span<const int64_t> rows, int64_t* lengths) {
  constexpr size_t kRowsAtOnce = 1 << 12;  // The search then stays in the processor's cache.
  for (size_t done = 0; done < rows.size(); done += kRowsAtOnce) {
    TDB_ASSIGN_OR_RETURN(const Selection selection, Select(rows.subspan(done, kRowsAtOnce)));
    TDB_RETURN_IF_ERROR(selection.CopyLengths(column, lengths + done));
    TDB_RETURN_IF_ERROR(selection.CheckFiles());
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
