#include "kernels/core/snapshot/table.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// The last i with starts[i] <= value, without the branches that shuffled rows would mispredict.
int FindPart(absl::Span<const int64_t> starts, int64_t value) {
  const int64_t* low = starts.data();
  for (size_t size = starts.size() - 1; size > 1; size -= size / 2) {
    low += low[size / 2] <= value ? size / 2 : 0;
  }
  return static_cast<int>(low - starts.data());
}

}  // namespace

Table::Table(FileSystem& files, Executor& executor, std::string folder,
             std::shared_ptr<const Metadata> metadata, std::vector<bool> wanted,
             const TableOptions& options)
    : files_(files),
      all_threads_(executor),
      executor_(executor, options.max_threads),
      folder_(std::move(folder)),
      metadata_(std::move(metadata)),
      wanted_(std::move(wanted)),
      starts_{0},
      segments_(metadata_->contents.segments.size()),
      cache_(options.cache_bytes) {
  for (const Segment& segment : metadata_->contents.segments) {
    starts_.push_back(starts_.back() + segment.rows);
  }
}

absl::StatusOr<std::shared_ptr<Table>> Table::Open(FileSystem& files, Executor& executor,
                                                   std::string folder,
                                                   std::shared_ptr<const Metadata> metadata,
                                                   const TableOptions& options) {
  const Schema& schema = metadata->schema;
  std::vector<bool> wanted(schema.num_chunks(), !options.columns);
  for (const int column : options.columns.value_or(std::vector<int>())) {
    if (column < 0 || column >= schema.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat("Snapshot ", folder, " has no column ", column, "."));
    }
    for (const Stream stream : {kShapes, kRowEnds, kStringEnds, kValues}) {
      const int chunk = schema.chunk(column, stream);
      if (chunk >= 0) wanted[chunk] = stream == kShapes || !options.shapes_only;
    }
  }
  return std::shared_ptr<Table>(new Table(files, executor, std::move(folder), std::move(metadata),
                                          std::move(wanted), options));
}

Table& Table::InThisProcess() {
  if (owner_.IsThisOne()) return *this;
  return *in_child_.Get([this] {
    const TableOptions options{{}, cache_.capacity(), false, executor_.num_threads()};
    return std::shared_ptr<Table>(
        new Table(files_, all_threads_, folder_, metadata_, wanted_, options));
  });
}

absl::StatusOr<Selection> Table::Select(absl::Span<const int64_t> rows, Numbering numbering) {
  if (Table& own = InThisProcess(); &own != this) return own.Select(rows, numbering);
  for (const int64_t row : rows) {
    if (row < 0 || row >= this->rows()) {
      return absl::InvalidArgumentError(absl::StrCat("Snapshot ", folder_, " has ", this->rows(),
                                                     " rows, and so no row ", row, "."));
    }
  }
  TDB_RETURN_IF_ERROR(OpenSegmentsOf(rows));

  std::vector<Piece> pieces;
  pieces.reserve(rows.size());
  std::map<int64_t, std::shared_ptr<const LoadedBlock>> cached;
  std::vector<Piece> missing;
  for (size_t i = 0; i < rows.size(); i += pieces.back().count) {
    Piece& piece = pieces.emplace_back();
    TDB_RETURN_IF_ERROR(Locate(rows[i], numbering, &piece));
    const int64_t limit = std::min<int64_t>(piece.count, rows.size() - i);
    for (piece.count = 1; piece.count < limit && rows[i + piece.count] == rows[i] + piece.count;) {
      ++piece.count;
    }
    if (piece.segment->resident[piece.block] != nullptr) continue;
    if (const auto [entry, added] = cached.try_emplace(piece.block_start); added) {
      entry->second = cache_.Find(piece.block_start);
      if (entry->second == nullptr) missing.push_back(piece);
    }
  }
  TDB_RETURN_IF_ERROR(
      ParallelFor(executor_, missing.size(), missing.size(), [&](int64_t i) -> absl::Status {
        TDB_ASSIGN_OR_RETURN(cached.at(missing[i].block_start), Load(missing[i]));
        return absl::OkStatus();
      }));

  Selection selection(folder_, schema());
  selection.Reserve(pieces.size());
  for (const Piece& piece : pieces) {
    const LoadedBlock* block = piece.segment->resident[piece.block];
    selection.Add(block != nullptr ? *block : *cached.at(piece.block_start), piece.first,
                  piece.count);
  }
  for (auto& entry : cached) selection.Keep(std::move(entry.second));
  return selection;
}

// Leaves in piece->count how many of the following rows are certain to follow in the block.
absl::Status Table::Locate(int64_t row, Numbering numbering, Piece* piece) {
  const int number = FindPart(starts_, row);
  OpenSegment* segment = segments_[number].open;
  if (segment == nullptr) {
    TDB_ASSIGN_OR_RETURN(segment, GetSegment(number));
  }
  const Index& index = segment->reader->index();
  const bool reordered = numbering == Numbering::kWritten && index.reorders();
  const int64_t place = reordered ? index.PlaceOf(row - starts_[number]) : row - starts_[number];
  if (reordered && (place >= index.starts().back() || segment->reader->index_faulted())) {
    return DamageError(folder_, absl::StrCat(metadata_->contents.segments[number].path(0),
                                             " changed while it was read"));
  }
  const int block = FindPart(index.starts(), place);
  const int64_t start = index.starts()[block];
  *piece = {segment, starts_[number] + start, block, static_cast<int32_t>(place - start),
            reordered ? 1 : static_cast<int32_t>(index.starts()[block + 1] - place)};
  return absl::OkStatus();
}

absl::Status Table::OpenSegmentsOf(absl::Span<const int64_t> rows) {
  if (num_open_ == segments_.size()) return absl::OkStatus();
  std::vector<int> closed;
  int number = -1;
  for (const int64_t row : rows) {
    if (number >= 0 && row >= starts_[number] && row < starts_[number + 1]) continue;
    number = FindPart(starts_, row);
    if (segments_[number].open == nullptr) closed.push_back(number);
  }
  std::sort(closed.begin(), closed.end());
  closed.erase(std::unique(closed.begin(), closed.end()), closed.end());
  return ParallelFor(executor_, closed.size(), closed.size(),
                     [&](int64_t i) { return GetSegment(closed[i]).status(); });
}

absl::StatusOr<Table::OpenSegment*> Table::GetSegment(int number) {
  LazySegment& lazy = segments_[number];
  MutexLock opening(lazy.mutex);
  if (lazy.open == nullptr) {
    auto segment = std::make_unique<OpenSegment>();
    TDB_ASSIGN_OR_RETURN(
        segment->reader,
        SegmentReader::Open(files_, folder_, schema(), metadata_->contents.segments[number]));
    segment->resident = decltype(segment->resident)(segment->reader->index().num_blocks());
    MutexLock lock(mutex_);
    lazy.open = open_.emplace_back(std::move(segment)).get();
    ++num_open_;
  }
  return lazy.open.load();
}

BlockCache::Loaded Table::Load(const Piece& piece) {
  BlockCache::Loaded block = cache_.FindOrLoad(
      piece.block_start, [&] { return piece.segment->reader->Load(piece.block, wanted_); });
  if (block.ok() && (*block)->buffers.empty()) piece.segment->resident[piece.block] = block->get();
  return block;
}

void Table::Prefetch(RowRange rows) {
  executor().Schedule([weak = InThisProcess().weak_from_this(), rows] {
    if (const std::shared_ptr<Table> table = weak.lock()) table->PrefetchNow(rows);
  });
}

// An error is left for Select() to meet again.
void Table::PrefetchNow(RowRange rows) {
  std::set<int64_t> seen;
  Piece piece;
  for (int64_t row = rows.first; row < rows.first + rows.count; row += piece.count) {
    if (!Locate(row, Numbering::kWritten, &piece).ok()) return;
    if (piece.segment->resident[piece.block] != nullptr) continue;
    if (seen.insert(piece.block_start).second && !Load(piece).ok()) return;
  }
}

absl::Status Table::Lengths(int column, int64_t first_row, absl::Span<int64_t> lengths) {
  if (Table& own = InThisProcess(); &own != this) return own.Lengths(column, first_row, lengths);
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> shapes,
                       Open(files_, executor_, folder_, metadata_,
                            {std::vector{column}, TableOptions::kDefaultCacheBytes, true}));
  std::vector<int64_t> rows;
  for (size_t done = 0; done < lengths.size(); done += rows.size()) {
    rows.resize(std::min<size_t>(lengths.size() - done, 1 << 16));
    std::iota(rows.begin(), rows.end(), first_row + done);
    TDB_ASSIGN_OR_RETURN(const Selection selection, shapes->Select(rows));
    TDB_ASSIGN_OR_RETURN(const SelectedColumn cells, selection.Open(column, /*shapes_only=*/true));
    TDB_RETURN_IF_ERROR(selection.CheckFiles());
    for (size_t i = 0; i < rows.size(); ++i) {
      lengths[done + i] = cells.shapes()[i].empty() ? 1 : cells.shapes()[i][0];
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<RowRange>> Table::RowsOfShard(int64_t rank) {
  if (Table& own = InThisProcess(); &own != this) return own.RowsOfShard(rank);
  if (rank < 0 || rank >= static_cast<int64_t>(metadata_->contents.shards.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("Snapshot ", folder_, " has no shard ", rank, "."));
  }
  MutexLock lock(shards_mutex_);
  if (shards_.empty()) {
    TDB_ASSIGN_OR_RETURN(shards_, RowsOfAllShards());
  }
  return shards_[rank];
}

absl::StatusOr<std::vector<std::vector<RowRange>>> Table::RowsOfAllShards() {
  const std::vector<int64_t>& values = metadata_->contents.shards;
  std::vector<std::vector<RowRange>> by_number(values.size());
  for (size_t number = 0; number < segments_.size(); ++number) {
    const std::vector<SegmentFile>& files = metadata_->contents.segments[number].files;
    if (files.size() == 1) {
      by_number[files[0].shard].push_back({starts_[number], starts_[number + 1] - starts_[number]});
      continue;
    }
    TDB_ASSIGN_OR_RETURN(const OpenSegment* segment, GetSegment(number));
    const Index& index = segment->reader->index();
    for (int block = 0; block < index.num_blocks(); ++block) {
      by_number[files[index.block(block).file].shard].push_back(
          {starts_[number] + index.starts()[block], index.block(block).rows});
    }
  }
  std::vector<int> numbers(values.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::sort(numbers.begin(), numbers.end(), [&](int a, int b) { return values[a] < values[b]; });
  std::vector<std::vector<RowRange>> by_rank;
  for (const int number : numbers) by_rank.push_back(std::move(by_number[number]));
  return by_rank;
}

bool Table::Changed(size_t limit) {
  MutexLock lock(mutex_);
  for (size_t i = 0; i < std::min(limit, open_.size()); ++i) {
    if (open_[next_to_check_ % open_.size()]->reader->Changed(limit)) return true;
    ++next_to_check_;
  }
  return false;
}

}  // namespace tf_databuf
