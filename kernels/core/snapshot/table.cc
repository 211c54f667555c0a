#include "kernels/core/snapshot/table.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>
#include <tuple>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::StatusOr<std::optional<int64_t>> MemoryLimit() {
  constexpr int64_t kLeast = 1 << 20;
  const char* text = std::getenv(kMemoryVariable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  int64_t bytes = 0;
  if (absl::SimpleAtoi(text, &bytes) && bytes >= kLeast) return bytes;
  return absl::InvalidArgumentError(absl::StrCat(kMemoryVariable,
                                                 " must be a number of bytes, at least ", kLeast,
                                                 ", not \"", absl::CHexEscape(text), "\"."));
}

// A forked child shares no cache with its parent, whose threads may have held its lock.
std::shared_ptr<SegmentCache> CacheFor(const TableOptions& options, std::optional<int64_t> memory) {
  const int64_t indexes = memory ? *memory / 2 : TableOptions::kIndexBytes;
  const int64_t blocks = memory ? *memory / 2 : options.cache_bytes;
  if (!memory && options.cache_name.empty()) return std::make_shared<SegmentCache>(indexes, blocks);
  return SharedByName<SegmentCache>(
      absl::StrCat(getpid(), " ", blocks, " ", memory ? "" : options.cache_name), indexes, blocks);
}

}  // namespace

Table::Table(FileSystem& files, Executor& executor, std::string folder,
             std::shared_ptr<const Metadata> metadata, std::vector<bool> wanted,
             const TableOptions& options, std::optional<int64_t> memory)
    : files_(files),
      all_threads_(executor),
      executor_(executor, options.max_threads),
      folder_(std::move(folder)),
      metadata_(std::move(metadata)),
      wanted_(std::move(wanted)),
      starts_{0},
      slots_(metadata_->contents.segments.size()),
      opening_(slots_.size()),
      cache_name_(options.cache_name),
      memory_(memory),
      cache_(CacheFor(options, memory)) {
  for (const Segment& segment : metadata_->contents.segments) {
    starts_.push_back(starts_.back() + segment.rows);
  }
}

Table::~Table() {
  if (owner_.IsThisOne()) {
    cache_->Forget(absl::MakeSpan(slots_));
  } else {
    std::ignore = new auto(std::move(cache_));  // Closing its segments would take its locks.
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
  TDB_ASSIGN_OR_RETURN(const std::optional<int64_t> memory, MemoryLimit());
  return std::shared_ptr<Table>(new Table(files, executor, std::move(folder), std::move(metadata),
                                          std::move(wanted), options, memory));
}

Table& Table::InThisProcess() {
  if (owner_.IsThisOne()) return *this;
  return *in_child_.Get([this] {
    const TableOptions options{
        {}, cache_->blocks().capacity(), false, executor_.num_threads(), cache_name_};
    return std::shared_ptr<Table>(
        new Table(files_, all_threads_, folder_, metadata_, wanted_, options, memory_));
  });
}

absl::Status Table::Locate(int64_t row, Numbering numbering, Piece* piece,
                           absl::FunctionRef<absl::Status()> before_reading) {
  const int number = FindPart(starts_, row);
  OpenSegment* segment = slots_[number];
  if (segment == nullptr) {
    TDB_RETURN_IF_ERROR(before_reading());
    TDB_ASSIGN_OR_RETURN(segment, GetSegment(number));
  }
  if (!segment->used.load(std::memory_order_relaxed)) segment->used = true;
  const Index& index = segment->reader->index();
  const bool reordered = numbering == Numbering::kWritten && index.reorders();
  const int64_t place = reordered ? index.PlaceOf(row - starts_[number]) : row - starts_[number];
  if (reordered && (place >= index.starts().back() || segment->reader->index_faulted())) {
    return DamageError(folder_, absl::StrCat(metadata_->contents.segments[number].path(0),
                                             " changed while it was read"));
  }
  const int block = FindPart(index.starts(), place);
  const int64_t start = index.starts()[block];
  *piece = {segment, block, static_cast<int32_t>(place - start),
            reordered ? 1 : static_cast<int32_t>(index.starts()[block + 1] - place)};
  return absl::OkStatus();
}

absl::StatusOr<OpenSegment*> Table::GetSegment(int number) {
  MutexLock opening(opening_[number]);
  if (OpenSegment* open = slots_[number]) return open;
  TDB_ASSIGN_OR_RETURN(
      std::unique_ptr<SegmentReader> reader,
      SegmentReader::Open(files_, folder_, schema(), metadata_->contents.segments[number]));
  return cache_->Add(slots_[number], std::move(reader));
}

// For what describes a block that is read in place, of either kind.
void Table::ChargeForBlock(OpenSegment& segment) {
  cache_->Charge(segment, 320 + (sizeof(Chunk) + 16) * wanted_.size());
}

bool Table::InMemory(const Piece& piece) {
  SegmentReader& reader = *piece.segment->reader;
  return !reader.HasPages(piece.block, wanted_) ||
         reader.InMemory(piece.block, wanted_, piece.first);
}

PagedBlock* Table::Page(const Piece& piece) {
  if (PagedBlock* known = piece.paged()) return known;
  SegmentReader& reader = *piece.segment->reader;
  const bool is_checked = piece.resident() != nullptr;
  if (!reader.HasPages(piece.block, wanted_)) return nullptr;
  if (!is_checked && reader.InMemory(piece.block, wanted_)) return nullptr;
  std::unique_ptr<PagedBlock> made = reader.Page(piece.block, wanted_, is_checked);
  PagedBlock* first = nullptr;
  if (!piece.segment->paged[piece.block].compare_exchange_strong(first, made.get())) return first;
  ChargeForBlock(*piece.segment);
  return made.release();
}

BlockCache::Loaded Table::Load(const Piece& piece) {
  OpenSegment& segment = *piece.segment;
  BlockCache::Loaded block = cache_->blocks().FindOrLoad(
      {&segment, piece.block}, [&] { return segment.reader->Load(piece.block, wanted_); });
  if (block.ok() && (*block)->buffers.empty() &&
      segment.resident[piece.block].exchange(block->get()) != block->get()) {
    ChargeForBlock(segment);
  }
  return block;
}

void Table::Prefetch(RowRange rows) {
  executor().Schedule([weak = InThisProcess().weak_from_this(), rows] {
    if (const std::shared_ptr<Table> table = weak.lock()) table->PrefetchNow(rows);
  });
}

// An error is left for the reader to meet again.
void Table::PrefetchNow(RowRange rows) {
  const SegmentCache::Lease lease = cache_->Hold();
  std::set<std::pair<OpenSegment*, int>> seen;
  Piece piece;
  for (int64_t row = rows.first; row < rows.first + rows.count; row += piece.count) {
    if (!Locate(row, Numbering::kWritten, &piece).ok()) return;
    if (!seen.emplace(piece.segment, piece.block).second) continue;
    if (piece.resident() == nullptr && piece.paged() == nullptr) {
      if (!Load(piece).ok()) return;
    } else if (piece.resident() == nullptr || !InMemory(piece)) {
      // It has been begun by pages, or was checked and then evicted.
      PagedBlock* paged = Page(piece);
      for (int round = 0; paged != nullptr; ++round) {
        const auto progress =
            paged->Fetch({0, paged->block().rows}, PagedBlock::Goal::kAsked, round);
        if (progress != PagedBlock::Progress::kWaiting) break;
      }
    }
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
  for (size_t number = 0; number < slots_.size(); ++number) {
    const std::vector<SegmentFile>& files = metadata_->contents.segments[number].files;
    if (files.size() == 1) {
      by_number[files[0].shard].push_back({starts_[number], starts_[number + 1] - starts_[number]});
      continue;
    }
    const SegmentCache::Lease lease = cache_->Hold();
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
  const SegmentCache::Lease lease = cache_->Hold();
  MutexLock lock(mutex_);
  for (OpenSegment* segment : cache_->Some(absl::MakeSpan(slots_), limit, &next_to_check_)) {
    if (segment->reader->Changed(limit)) return true;
  }
  return false;
}

}  // namespace tf_databuf
