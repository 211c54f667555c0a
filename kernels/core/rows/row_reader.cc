#include "kernels/core/rows/row_reader.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Whether every row that `stored` can hold is one of `wanted`.
bool ReadsAs(const Column& stored, const Column& wanted) {
  return stored.dtype == wanted.dtype && stored.width == wanted.width &&
         (stored.shape ? wanted.Admits(*stored.shape) : !wanted.shape);
}

using Goal = PagedBlock::Goal;
using Progress = PagedBlock::Progress;

// One lease on the cache of each table that is entered.
class Leases {
 public:
  void Enter(Table& table) {
    SegmentCache* cache = &table.cache();
    if (std::exchange(last_, cache) == cache) return;
    if (std::count(caches_.begin(), caches_.end(), cache) > 0) return;
    caches_.push_back(cache);
    held_.push_back(cache->Hold());
  }
  void MoveTo(Selection& selection) {
    for (SegmentCache::Lease& lease : held_) selection.Keep(std::move(lease));
  }

 private:
  SegmentCache* last_ = nullptr;
  absl::InlinedVector<SegmentCache*, 2> caches_;
  absl::InlinedVector<SegmentCache::Lease, 2> held_;
};

// Rows of a block that is read by pages.
struct PagedRows {
  Table* table;
  Table::Piece piece;
  RowRange rows;
  Progress progress = Progress::kWaiting;
};

// Takes all through each round together, on as many threads as `bytes` are worth.
void FetchPages(absl::Span<PagedRows> all, Goal goal, Executor& executor, int64_t bytes) {
  const auto waits = [](const PagedRows& each) { return each.progress == Progress::kWaiting; };
  for (int round = 0; std::any_of(all.begin(), all.end(), waits); ++round) {
    CopyInParallel(executor, all.size(), round == 0 ? 0 : bytes, [&](int64_t begin, int64_t end) {
      for (PagedRows& each : all.subspan(begin, end - begin)) {
        if (waits(each)) each.progress = each.piece.paged()->Fetch(each.rows, goal, round);
      }
      return absl::OkStatus();
    }).IgnoreError();
  }
}

}  // namespace

struct RowReader::StoredRow {
  // Gives up where an index would push out another, which may be needed sooner.
  bool Locate(Leases& leases, Table::Piece* piece) const {
    leases.Enter(*table);
    const auto has_room = [this] {
      return table->cache().is_full() ? absl::ResourceExhaustedError("") : absl::OkStatus();
    };
    return table->Locate(row, numbering, piece, has_room).ok();
  }

  std::shared_ptr<Table> table;
  Table::Numbering numbering;
  int64_t row;
};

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
    has_read_indexes_ = false;
    for (size_t i = 0; i < rows_.size(); i += strand.back().piece.count) {
      TDB_RETURN_IF_ERROR(FindRun(column, i, &strand.emplace_back()));
    }
    return absl::OkStatus();
  }

  absl::Status LoadInto(Selection& selection) {
    FetchPages(absl::MakeSpan(paged_), Goal::kChecked, reader_.executor(), paged_bytes_);
    for (const auto& [table, piece, rows, progress] : paged_) {
      if (progress == Progress::kDamaged) {
        // Loading the block tells what is wrong, or gets around a mapping that has failed.
        if (cached_.try_emplace({piece.segment, piece.block}).second)
          missing_.emplace_back(table, piece);
      } else if (piece.paged()->is_checked()) {
        piece.segment->resident[piece.block] = &piece.paged()->block();
      }
    }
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
        if (block == nullptr) {
          const auto whole = cached_.find({piece.segment, piece.block});
          block = whole != cached_.end() ? whole->second.get() : &piece.paged()->block();
        }
        selection.Add(*map, *block, piece.first, piece.count, position);
        position += piece.count;
      }
    }
    leases_.MoveTo(selection);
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
    leases_.Enter(table);
    if (open.map[column].declared == nullptr) {
      return absl::InvalidArgumentError("A row lacks a column that is read.");
    }
    found->map = &open.map;
    Table::Piece& piece = found->piece;
    TDB_RETURN_IF_ERROR(
        table.Locate(rows_[i], open.numbering, &piece, [&] { return ReadIndexesFrom(i); }));
    const int64_t limit = std::min<int64_t>(piece.count, rows_.size() - i);
    int64_t count = 1;
    while (count < limit && rows_[i + count] == rows_[i] + count &&
           tables_[i + count] == tables_[i]) {
      ++count;
    }
    piece.count = count;
    if (piece.resident() == nullptr) FindBlock(table, piece);
    return absl::OkStatus();
  }

  void FindBlock(Table& table, const Table::Piece& piece) {
    const std::pair<const void*, int> key(piece.segment, piece.block);
    if (cached_.count(key) > 0) return;
    PagedBlock* paged = piece.paged();
    if (paged == nullptr) {
      std::shared_ptr<const LoadedBlock> whole = table.Find(piece);
      if (whole != nullptr || (paged = table.Page(piece)) == nullptr) {
        if (whole == nullptr) missing_.emplace_back(&table, piece);
        cached_.emplace(key, std::move(whole));
        return;
      }
    }
    const int64_t size = paged->block().rows;
    RowRange rows{piece.first, piece.count};
    if (paged->is_in_demand()) {
      if (!completed_.insert(paged).second) return;
      rows = {0, size};
    }
    paged_.push_back({&table, piece, rows});
    paged_bytes_ += paged->stored_bytes() / size * rows.count;
  }

  absl::Status OpenTablesFrom(size_t first) {
    std::set<int> closed;
    for (size_t i = first; i < rows_.size(); ++i) {
      if (reader_.tables_[tables_[i]] == nullptr) closed.insert(tables_[i]);
    }
    return ForEach(closed, [&](int number) { return reader_.GetTable(number).status(); });
  }

  // Once only, since other threads may close them again.
  absl::Status ReadIndexesFrom(size_t first) {
    if (std::exchange(has_read_indexes_, true)) return absl::OkStatus();
    TDB_RETURN_IF_ERROR(OpenTablesFrom(first));
    std::set<std::pair<Table*, int>> closed;
    for (size_t i = first; i < rows_.size(); ++i) {
      Table& table = reader_.tables_[tables_[i]].load()->table->InThisProcess();
      leases_.Enter(table);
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
  Leases leases_;
  bool has_read_indexes_ = false;
  std::vector<int64_t> rows_;  // Of the present strand, each in the table beside it.
  std::vector<int> tables_;
  std::vector<std::vector<Found>> strands_;
  std::map<std::pair<const void*, int>, std::shared_ptr<const LoadedBlock>> cached_;
  std::vector<std::pair<Table*, Table::Piece>> missing_;
  std::vector<PagedRows> paged_;
  std::set<const PagedBlock*> completed_;  // Those of which all rows are in `paged_`.
  int64_t paged_bytes_ = 0;
};

RowReader::RowReader(std::shared_ptr<const RowSource> source, TableOptions options,
                     OpenTables::Check check)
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
                                                           OpenTables::Check check) {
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
    return own < stored.size() && ReadsAs(stored[own], source_->schema[column]);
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
bool RowReader::Prefetch(absl::Span<const RowRange> ranges) {
  // Loads that need a closed index wait for it, and would hold all threads while the first few
  // indexes are read. So one load of each such segment goes first.
  std::set<std::pair<Table*, int>> opening;
  std::vector<std::pair<Table*, RowRange>> others;
  bool covered = false;
  const auto load = [&](int number, RowRange stored) {
    covered = true;
    const OpenTable* open = GetTable(number).value_or(nullptr);
    // A reader_func may have every shard open at once, and they would crowd the cache.
    if (open == nullptr || open->numbering != Table::Numbering::kWritten || stored.count == 0)
      return;
    Table& table = open->table->InThisProcess();
    const std::optional<int> closed = table.ClosedSegmentOf(stored.first);
    if (closed && opening.emplace(&table, *closed).second) {
      table.Prefetch(stored);
    } else {
      others.emplace_back(&table, stored);
    }
  };
  for (const RowRange& rows : ranges) {
    for (const int column : leaders_) source_->arrangement->Cover(column, rows, load);
  }
  for (const auto& [table, stored] : others) table->Prefetch(stored);
  return covered;
}

std::vector<RowReader::StoredRow> RowReader::Trace(absl::Span<const int64_t> rows) {
  std::vector<StoredRow> traced;
  const auto exists = [size = source_->rows()](int64_t row) { return row >= 0 && row < size; };
  if (!std::all_of(rows.begin(), rows.end(), exists)) return traced;
  std::vector<int> tables(rows.size());
  for (const int column : leaders_) {
    std::vector<int64_t> stored(rows.begin(), rows.end());
    if (!source_->arrangement->Locate(column, absl::MakeSpan(stored), tables.data()).ok()) break;
    for (size_t i = 0; i < stored.size(); ++i) {
      const OpenTable* open = GetTable(tables[i]).value_or(nullptr);
      if (open == nullptr) return traced;
      Table& table = open->table->InThisProcess();
      traced.push_back({table.shared_from_this(), open->numbering, stored[i]});
    }
  }
  return traced;
}

bool RowReader::InMemory(absl::Span<const int64_t> rows, int samples) {
  std::vector<int64_t> some(std::min<size_t>(samples, rows.size()));
  for (size_t i = 0; i < some.size(); ++i) some[i] = rows[i * rows.size() / some.size()];
  const std::vector<StoredRow> traced = Trace(some);
  Leases leases;
  return std::all_of(traced.begin(), traced.end(), [&leases](const StoredRow& each) {
    Table::Piece piece;
    return !each.Locate(leases, &piece) || each.table->InMemory(piece);
  });
}

void RowReader::Fetch(absl::Span<const int64_t> rows, When when) {
  // With this many waiting for a thread, another would come too late.
  constexpr int kMaxFetches = 16;
  if (rows.empty() || (when == When::kInBackground && fetches_.use_count() > kMaxFetches)) return;
  auto fetch = [traced = Trace(rows), counted = fetches_] {
    Leases leases;
    std::vector<PagedRows> paged;
    for (const StoredRow& each : traced) {
      Table::Piece piece;
      if (!each.Locate(leases, &piece) || each.table->Page(piece) == nullptr) continue;
      PagedRows* last = paged.empty() ? nullptr : &paged.back();
      if (last != nullptr && last->piece.paged() == piece.paged() &&
          last->rows.first + last->rows.count == piece.first) {
        ++last->rows.count;
      } else {
        paged.push_back({each.table.get(), piece, {piece.first, 1}});
      }
    }
    if (!paged.empty())
      FetchPages(absl::MakeSpan(paged), Goal::kAsked, paged[0].table->executor(), /*bytes=*/0);
  };
  when == When::kNow ? fetch() : executor().Schedule(std::move(fetch));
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
