#include "kernels/core/snapshot/writer.h"

#include <algorithm>

#include "kernels/core/snapshot/merging.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kMinSegmentBytes = 4 << 20;
constexpr int64_t kMaxSegmentBytes = 1 << 30;
constexpr int64_t kMaxOpenIndexBytes = 64 << 20;

// Where rows name their shard, these bound the memory for unfinished blocks and for the order.
constexpr int64_t kMaxBufferedBytes = 64 << 20;
constexpr size_t kMaxOrderedRows = 4 << 20;

// A segment of this size is not worth copying. Only a slow writer has many smaller ones.
constexpr int64_t kMaxMergedBytes = 32 << 20;
// There a copy is a download and an upload, and the network may be why the writer was slow.
constexpr int64_t kMaxMergedBytesInAStore = 2 << 20;

}  // namespace

Writer::Writer(FileSystem& files, Executor& executor, const std::string& folder,
               const std::string& run, const Schema& schema, const EncodingOptions& encoding,
               Layout layout, Contents contents)
    : layout_(std::move(layout)),
      block_bytes_(std::min(kBlockBytes, layout_.segment_bytes.value_or(kBlockBytes))),
      num_dealt_shards_(std::max<int>(contents.shards.size(), 1)),
      contents_(std::move(contents)),
      block_(schema, encoding.compression),
      segments_(files, folder, run, layout_.namer, std::exchange(contents_.segments, {})),
      queue_(executor, encoding) {
  for (size_t i = 0; layout_.shard_per_row && i < contents_.shards.size(); ++i) {
    shards_.emplace(contents_.shards[i], Shard{static_cast<int>(i), block_.Successor()});
  }
}

absl::Status Writer::Append(const Batch& batch, int64_t shard_value) {
  contents_.digest = batch.Digest(contents_.digest, queue_.executor());
  contents_.rows += batch.rows();
  contents_.bytes += batch.SizeBefore(batch.rows());
  if (layout_.shard_per_row) {
    for (int64_t row = 0; row < batch.rows(); ++row) {
      TDB_RETURN_IF_ERROR(AppendToShard(batch, row, shard_value));
    }
    return absl::OkStatus();
  }
  const int64_t max_rows = std::min(kMaxBlockRows, layout_.segment_rows);
  for (int64_t begin = 0, end = 0; begin < batch.rows(); begin = end) {
    end = batch.EndOf(begin, RoomIn(block_), begin + max_rows - block_.rows());
    block_.Add(batch, begin, end);
    if (RoomIn(block_) <= 0 || block_.rows() == max_rows) TDB_RETURN_IF_ERROR(PushInTurn());
  }
  return absl::OkStatus();
}

// In bytes before encoding. With a dictionary there may be room left after that much.
int64_t Writer::RoomIn(const BlockBuilder& block) const {
  return std::min(block_bytes_ - block.held_bytes(),
                  kMaxBlockGrowth * block_bytes_ - block.bytes());
}

absl::StatusOr<Contents> Writer::Flush() {
  TDB_RETURN_IF_ERROR(PushInTurn());
  TDB_RETURN_IF_ERROR(Seal());
  TDB_RETURN_IF_ERROR(segments_.Sync());
  Contents contents = contents_;
  contents.segments = segments_.sealed();
  contents.features.insert(segments_.features().begin(), segments_.features().end());
  return contents;
}

int64_t Writer::SegmentBytesAfter(int64_t bytes) const {
  if (layout_.shard_per_row) return kMaxSegmentBytes;
  return layout_.segment_bytes.value_or(
      std::clamp(bytes / (4 * num_dealt_shards_), kMinSegmentBytes, kMaxSegmentBytes));
}

// How many of the first are below `small`, and fit in one segment by the rules that end any other.
size_t Writer::CountMergeable(absl::Span<const Segment> segments, int64_t bytes_before,
                              int64_t small) const {
  const int64_t target = SegmentBytesAfter(bytes_before);
  const int64_t max_rows = layout_.shard_per_row ? kMaxOrderedRows : layout_.segment_rows;
  size_t count = 0;
  for (int64_t bytes = 0, rows = 0, index_bytes = 0; count < segments.size(); ++count) {
    const Segment& next = segments[count];
    if (bytes >= target || index_bytes >= kMaxOpenIndexBytes || next.rows > max_rows - rows ||
        BytesOf(next) >= std::min(target / 2, small)) {
      break;
    }
    bytes += BytesOf(next);
    rows += next.rows;
    index_bytes += next.index_size;
  }
  return count;
}

absl::StatusOr<std::vector<Segment>> Writer::Merged(FileSystem& files, const std::string& folder,
                                                    const Schema& schema) {
  const std::vector<Segment>& old = segments_.sealed();
  if (old.empty()) return old;
  // A name tells only the turn. Any shard may get a copy, so each has a later turn to itself.
  const auto namer = [&](int shard, int64_t copy) {
    return layout_.namer(shard, (old.size() + copy) * num_dealt_shards_);
  };
  SegmentWriter copies(files, folder, old[0].run, namer, {});
  const int64_t small = files.is_object_store() ? kMaxMergedBytesInAStore : kMaxMergedBytes;
  std::vector<Segment> merged;
  int64_t bytes = 0;
  for (absl::Span<const Segment> left = old; !left.empty(); bytes += BytesOf(merged.back())) {
    const size_t count = std::max<size_t>(CountMergeable(left, bytes, small), 1);
    if (count > 1) {
      const int shard = layout_.shard_per_row ? -1 : merged.size() % num_dealt_shards_;
      TDB_RETURN_IF_ERROR(MergeSegments(files, queue_.executor(), folder, schema, left.first(count),
                                        shard, copies));
    }
    merged.push_back(count > 1 ? copies.sealed().back() : left[0]);
    left.remove_prefix(count);
  }
  if (merged.size() < old.size()) TDB_RETURN_IF_ERROR(copies.Sync());
  return merged;
}

absl::Status Writer::PushInTurn() {
  if (block_.rows() == 0) return absl::OkStatus();
  return queue_.Push(std::exchange(block_, block_.Successor()),
                     [this](const EncodedBlock& block) { return StoreInTurn(block); });
}

absl::Status Writer::StoreInTurn(const EncodedBlock& block) {
  TDB_RETURN_IF_ERROR(segments_.Add(block, NextShard()));
  const int64_t target = SegmentBytesAfter(segments_.sealed_bytes());
  const bool full = segments_.bytes() >= target || segments_.rows() >= layout_.segment_rows ||
                    segments_.index_bytes() >= kMaxOpenIndexBytes;
  return full ? segments_.Seal() : absl::OkStatus();
}

absl::Status Writer::AppendToShard(const Batch& batch, int64_t row, int64_t shard_value) {
  auto found = shards_.find(shard_value);
  if (found == shards_.end()) {
    const int number = shards_.size();
    if (number == kMaxShards) {
      return absl::InvalidArgumentError(
          absl::StrCat("shard_func gives more than ", kMaxShards, " different values."));
    }
    contents_.shards.push_back(shard_value);
    found = shards_.emplace(shard_value, Shard{number, block_.Successor()}).first;
  }
  Shard& shard = found->second;
  const int64_t size = batch.SizeBefore(row + 1) - batch.SizeBefore(row);
  shard.block.Add(batch, row, row + 1);
  shard.rows.push_back(order_.size());
  order_.push_back(0);
  buffered_bytes_ += size;
  segment_bytes_ += size;

  if (segment_bytes_ >= kMaxSegmentBytes || order_.size() >= kMaxOrderedRows) return Seal();
  if (buffered_bytes_ >= kMaxBufferedBytes) return PushShards();
  const bool full = RoomIn(shard.block) <= 0 || shard.block.rows() >= kMaxBlockRows;
  return full ? PushShard(shard) : absl::OkStatus();
}

absl::Status Writer::PushShard(Shard& shard) {
  if (shard.rows.empty()) return absl::OkStatus();
  for (const uint32_t row : std::exchange(shard.rows, {})) order_[row] = placed_rows_++;
  buffered_bytes_ -= shard.block.bytes();
  return queue_.Push(std::exchange(shard.block, block_.Successor()),
                     [this, number = shard.number](const EncodedBlock& block) {
                       return segments_.Add(block, number);
                     });
}

absl::Status Writer::PushShards() {
  for (auto& entry : shards_) TDB_RETURN_IF_ERROR(PushShard(entry.second));
  return absl::OkStatus();
}

absl::Status Writer::Seal() {
  TDB_RETURN_IF_ERROR(PushShards());
  TDB_RETURN_IF_ERROR(queue_.Drain());
  if (std::is_sorted(order_.begin(), order_.end())) order_.clear();
  placed_rows_ = segment_bytes_ = 0;
  return segments_.Seal(std::exchange(order_, {}));
}

}  // namespace tf_databuf
