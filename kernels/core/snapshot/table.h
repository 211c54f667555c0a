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

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/executor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/mutex.h"
#include "kernels/core/per_process.h"
#include "kernels/core/row_range.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_cache.h"
#include "kernels/core/throttle.h"

namespace tf_databuf {

// The environment variable that gives all tables of a process one number of bytes to share, half
// for indexes and half for blocks, whatever their options.
inline constexpr char kMemoryVariable[] = "TF_DATABUF_READER_MEMORY";

struct TableOptions {
  static constexpr int64_t kIndexBytes = 1 << 30;
  static constexpr int64_t kDefaultCacheBytes = 256 << 20;

  std::optional<std::vector<int>> columns;   // The ones that will be read; by default all.
  int64_t cache_bytes = kDefaultCacheBytes;  // For blocks that cannot be read in place.
  bool shapes_only = false;
  int64_t max_threads = 0;  // By default, all of the executor's.
  std::string cache_name;   // Tables with the same name share their caches; by default none do.
};

// Opening reads nothing. A segment's index is read, and a block or a page is checked, when a row
// first needs it. Thread-safe. `files` and `executor` must outlive it, and it must outlive its
// leases. Pieces and blocks last as long as a lease that was taken before they were found.
class Table : public std::enable_shared_from_this<Table> {
 public:
  // What a row's number counts: rows as they were written, or as they lie in the blocks. The two
  // differ only where shard_func sorted rows into shards.
  enum class Numbering { kWritten, kStored };

  // Consecutive rows of one block.
  struct Piece {
    OpenSegment* segment;
    int32_t block;
    int32_t first;
    int32_t count;

    // The block, if it is read in place and has been checked.
    const LoadedBlock* resident() const { return segment->resident[block]; }

    // The block, if it has been read page by page.
    PagedBlock* paged() const { return segment->paged[block]; }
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
    return std::min(cache_->blocks().capacity(), TableOptions::kDefaultCacheBytes) / 8;
  }

  // This table or, in a forked child, one that waits for none of the parent's loads. The functions
  // from here to Load() are for that one.
  Table& InThisProcess();

  // Gives the leases, which are good for all tables that share it.
  SegmentCache& cache() { return *cache_; }

  // The segment that holds `row`, unless it is open.
  std::optional<int> ClosedSegmentOf(int64_t row) const {
    const int number = FindPart(starts_, row);
    return slots_[number] == nullptr ? std::optional(number) : std::nullopt;
  }
  absl::Status ReadIndex(int segment) { return GetSegment(segment).status(); }

  // Requires that `row` exists. Leaves in piece->count how many of the following rows are certain
  // to follow in the block. If it has to read an index, it calls `before_reading` first.
  absl::Status Locate(int64_t row, Numbering numbering, Piece* piece,
                      absl::FunctionRef<absl::Status()> before_reading = absl::OkStatus);

  // False if the piece's first row seems to be on the disk, and could be fetched by its pages.
  bool InMemory(const Piece& piece);

  // Null if the block is best loaded whole: it is in memory, or cannot be read in place.
  PagedBlock* Page(const Piece& piece);

  // Null if the block is not in the cache.
  std::shared_ptr<const LoadedBlock> Find(const Piece& piece) {
    return cache_->blocks().Find({piece.segment, piece.block});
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
  Table(FileSystem& files, Executor& executor, std::string folder,
        std::shared_ptr<const Metadata> metadata, std::vector<bool> wanted,
        const TableOptions& options, std::optional<int64_t> memory);

  absl::StatusOr<std::vector<std::vector<RowRange>>> RowsOfAllShards();
  absl::StatusOr<OpenSegment*> GetSegment(int number);
  void PrefetchNow(RowRange rows);
  void ChargeForBlock(OpenSegment& segment);

  FileSystem& files_;
  Executor& all_threads_;
  Throttle executor_;
  const std::string folder_;
  const std::shared_ptr<const Metadata> metadata_;
  const std::vector<bool> wanted_;  // By chunk.
  std::vector<int64_t> starts_;     // Each segment's first row, and last the number of rows.
  std::vector<SegmentCache::Slot> slots_;
  std::vector<Mutex> opening_;  // By segment.
  Mutex mutex_;
  size_t next_to_check_ ABSL_GUARDED_BY(mutex_) = 0;
  const std::string cache_name_;
  const std::optional<int64_t> memory_;
  std::shared_ptr<SegmentCache> cache_;
  Mutex shards_mutex_;
  std::vector<std::vector<RowRange>> shards_ ABSL_GUARDED_BY(shards_mutex_);  // By rank.
  const OwningProcess owner_;
  PerProcess<std::shared_ptr<Table>> in_child_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_TABLE_H_
