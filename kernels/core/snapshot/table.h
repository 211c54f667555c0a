// Random access to the rows of a finished snapshot.

#ifndef KERNELS_CORE_SNAPSHOT_TABLE_H_
#define KERNELS_CORE_SNAPSHOT_TABLE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/executor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/mutex.h"
#include "kernels/core/per_process.h"
#include "kernels/core/row_range.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/throttle.h"

namespace tf_databuf {

struct TableOptions {
  static constexpr int64_t kDefaultCacheBytes = 256 << 20;

  std::optional<std::vector<int>> columns;   // The ones that will be read; by default all.
  int64_t cache_bytes = kDefaultCacheBytes;  // For blocks that cannot be read in place.
  bool shapes_only = false;
  int64_t max_threads = 0;  // By default, all of the executor's.
  std::string cache_name;   // Tables with the same name share `cache_bytes`; by default none do.
};

// Opening reads nothing. A segment's index is read, and a block is checked, when a row first needs
// it. Thread-safe. `files` and `executor` must outlive it, and it must outlive its blocks.
class Table : public std::enable_shared_from_this<Table> {
  struct OpenSegment;

 public:
  // What a row's number counts: rows as they were written, or as they lie in the blocks. The two
  // differ only where shard_func sorted rows into shards.
  enum class Numbering { kWritten, kStored };

  // Consecutive rows of one block.
  struct Piece {
    OpenSegment* segment;
    int64_t block_start;  // In stored numbering; the block's number in the cache.
    int32_t block;
    int32_t first;
    int32_t count;

    // The block, if it is read in place and has been checked.
    const LoadedBlock* resident() const { return segment->resident[block]; }
  };

  static absl::StatusOr<std::shared_ptr<Table>> Open(FileSystem& files, Executor& executor,
                                                     std::string folder,
                                                     std::shared_ptr<const Metadata> metadata,
                                                     const TableOptions& options = {});
  ~Table();

  const std::string& folder() const { return folder_; }
  const Metadata& metadata() const { return *metadata_; }
  const Schema& schema() const { return metadata_->schema; }
  int64_t rows() const { return metadata_->contents.rows; }

  Executor& executor() { return InThisProcess().executor_; }

  // How far Prefetch() can run ahead without pushing out of the cache what is still needed.
  int64_t prefetch_bytes() const {
    return std::min(cache_->capacity(), TableOptions::kDefaultCacheBytes) / 8;
  }

  // This table or, in a forked child, one that waits for none of the parent's loads. The next five
  // functions are for that one.
  Table& InThisProcess();

  // The segment that holds `row`, unless its index has been read.
  std::optional<int> ClosedSegmentOf(int64_t row) const {
    if (num_open_ == segments_.size()) return std::nullopt;
    const int number = FindPart(starts_, row);
    return segments_[number].open == nullptr ? std::optional(number) : std::nullopt;
  }
  absl::Status ReadIndex(int segment) { return GetSegment(segment).status(); }

  // Requires that `row` exists. Leaves in piece->count how many of the following rows are certain
  // to follow in the block.
  absl::Status Locate(int64_t row, Numbering numbering, Piece* piece);

  // Null if the block is not in the cache.
  std::shared_ptr<const LoadedBlock> Find(const Piece& piece) {
    return cache_->Find({this, piece.block_start});
  }
  BlockCache::Loaded Load(const Piece& piece);

  // Starts to load, in the background, the blocks of rows that exist and will be needed soon.
  void Prefetch(RowRange rows);

  // The rows, in stored numbering, of the shard whose value is the `rank`th smallest.
  absl::StatusOr<std::vector<RowRange>> RowsOfShard(int64_t rank);

  // Whether a file has changed since its blocks were checked. Looks at up to `limit` of the
  // segments in use and as many files of each, and at others the next time.
  bool Changed(size_t limit);

 private:
  struct OpenSegment {
    std::unique_ptr<SegmentReader> reader;
    std::vector<std::atomic<const LoadedBlock*>> resident;  // Blocks that the cache never drops.
  };
  struct LazySegment {
    std::atomic<OpenSegment*> open{nullptr};
    Mutex mutex;
  };

  Table(FileSystem& files, Executor& executor, std::string folder,
        std::shared_ptr<const Metadata> metadata, std::vector<bool> wanted,
        const TableOptions& options);

  absl::StatusOr<std::vector<std::vector<RowRange>>> RowsOfAllShards();
  absl::StatusOr<OpenSegment*> GetSegment(int number);
  void PrefetchNow(RowRange rows);

  FileSystem& files_;
  Executor& all_threads_;
  Throttle executor_;
  const std::string folder_;
  const std::shared_ptr<const Metadata> metadata_;
  const std::vector<bool> wanted_;  // By chunk.
  std::vector<int64_t> starts_;     // Each segment's first row, and last the number of rows.
  std::vector<LazySegment> segments_;
  std::atomic<size_t> num_open_{0};
  Mutex mutex_;
  std::vector<std::unique_ptr<OpenSegment>> open_ ABSL_GUARDED_BY(mutex_);
  size_t next_to_check_ ABSL_GUARDED_BY(mutex_) = 0;
  const std::string cache_name_;
  const std::shared_ptr<BlockCache> cache_;
  Mutex shards_mutex_;
  std::vector<std::vector<RowRange>> shards_ ABSL_GUARDED_BY(shards_mutex_);  // By rank.
  const OwningProcess owner_;
  PerProcess<std::shared_ptr<Table>> in_child_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_TABLE_H_
