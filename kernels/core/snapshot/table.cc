#include "kernels/core/snapshot/table.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// A forked child shares no cache with its parent, whose threads may have held its lock.
std::shared_ptr<BlockCache> CacheFor(const TableOptions& options) {
  if (options.cache_name.empty()) return std::make_shared<BlockCache>(options.cache_bytes);
  return SharedByName<BlockCache>(
      absl::StrCat(getpid(), " ", options.cache_bytes, " ", options.cache_name),
      options.cache_bytes);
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
      cache_name_(options.cache_name),
      cache_(CacheFor(options)) {
  for (const Segment& segment : metadata_->contents.segments) {
    starts_.push_back(starts_.back() + segment.rows);
  }
}

Table::~Table() {
  if (owner_.IsThisOne()) cache_->Forget(this);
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
    const TableOptions options{{}, cache_->capacity(), false, executor_.num_threads(), cache_name_};
    return std::shared_ptr<Table>(
        new Table(files_, all_threads_, folder_, metadata_, wanted_, options));
  });
}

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
  BlockCache::Loaded block = cache_->FindOrLoad(
      {this, piece.block_start}, [&] { return piece.segment->reader->Load(piece.block, wanted_); });
  if (block.ok() && (*block)->buffers.empty()) piece.segment->resident[piece.block] = block->get();
  return block;
}

void Table::Prefetch(RowRange rows) {
  executor().Schedule([weak = InThisProcess().weak_from_this(), rows] {
    if (const std::shared_ptr<Table> table = weak.lock()) table->PrefetchNow(rows);
  });
}

// An error is left for the reader to meet again.
void Table::PrefetchNow(RowRange rows) {
  std::set<int64_t> seen;
  Piece piece;
  for (int64_t row = rows.first; row < rows.first + rows.count; row += piece.count) {
    if (!Locate(row, Numbering::kWritten, &piece).ok()) return;
    if (piece.resident() != nullptr) continue;
    if (seen.insert(piece.block_start).second && !Load(piece).ok()) return;
  }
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
