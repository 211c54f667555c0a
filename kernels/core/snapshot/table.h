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
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/snapshot/selection.h"
#include "kernels/core/throttle.h"

namespace tf_databuf {

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

struct TableOptions {
  static constexpr int64_t kDefaultCacheBytes = 256 << 20;

  std::optional<std::vector<int>> columns;   // The ones that will be read; by default all.
  int64_t cache_bytes = kDefaultCacheBytes;  // For blocks that cannot be read in place.
  bool shapes_only = false;
  int64_t max_threads = 0;  // By default, all of the executor's.
};

// Opening reads nothing. A segment's index is read, and a block is checked, when a row first needs
// it. Thread-safe. `files` and `executor` must outlive it, and it must outlive its selections.
class Table : public std::enable_shared_from_this<Table> {
 public:
  // What a row's number counts: rows as they were written, or as they lie in the blocks. The two
  // differ only where shard_func sorted rows into shards.
  enum class Numbering { kWritten, kStored };

  static absl::StatusOr<std::shared_ptr<Table>> Open(FileSystem& files, Executor& executor,
                                                     std::string folder,
                                                     std::shared_ptr<const Metadata> metadata,
                                                     const TableOptions& options = {});

  const std::string& folder() const { return folder_; }
  const Metadata& metadata() const { return *metadata_; }
  const Schema& schema() const { return metadata_->schema; }
  int64_t rows() const { return metadata_->contents.rows; }

  Executor& executor() { return InThisProcess().executor_; }

  // How far Prefetch() can run ahead without pushing out of the cache what is still needed.
  int64_t prefetch_bytes() const {
    return std::min(cache_.capacity(), TableOptions::kDefaultCacheBytes) / 8;
  }

  // A row that does not exist is InvalidArgument.
  absl::StatusOr<Selection> Select(absl::Span<const int64_t> rows,
                                   Numbering numbering = Numbering::kWritten);

  // Starts to load, in the background, the blocks of rows that exist and will be selected soon.
  void Prefetch(RowRange rows);

  // The first dimension of `column` in the rows from `first_row` on; 1 for a scalar. Reads no
  // values, and works whichever columns the table was opened for.
  absl::Status Lengths(int column, int64_t first_row, absl::Span<int64_t> lengths);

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
  // Consecutive rows of one block.
  struct Piece {
    OpenSegment* segment;
    int64_t block_start;  // In stored numbering; the block's key in the cache.
    int32_t block;
    int32_t first;
    int32_t count;
  };

  Table(FileSystem& files, Executor& executor, std::string folder,
        std::shared_ptr<const Metadata> metadata, std::vector<bool> wanted,
        const TableOptions& options);

  // This table or, in a forked child, one that waits for none of the parent's loads.
  Table& InThisProcess();

  absl::StatusOr<std::vector<std::vector<RowRange>>> RowsOfAllShards();
  absl::StatusOr<OpenSegment*> GetSegment(int number);
  absl::Status OpenSegmentsOf(absl::Span<const int64_t> rows);
  absl::Status Locate(int64_t row, Numbering numbering, Piece* piece);
  BlockCache::Loaded Load(const Piece& piece);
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
  BlockCache cache_;
  Mutex shards_mutex_;
  std::vector<std::vector<RowRange>> shards_ ABSL_GUARDED_BY(shards_mutex_);  // By rank.
  const OwningProcess owner_;
  PerProcess<std::shared_ptr<Table>> in_child_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_TABLE_H_
