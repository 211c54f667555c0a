// Bounds the memory of the segments that tables have open: their indexes, above all.

#ifndef KERNELS_CORE_SNAPSHOT_SEGMENT_CACHE_H_
#define KERNELS_CORE_SNAPSHOT_SEGMENT_CACHE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/paged_block.h"
#include "kernels/core/snapshot/segment_reader.h"

namespace tf_databuf {

// A segment's index, and what is known of its blocks.
struct OpenSegment {
  OpenSegment(std::unique_ptr<SegmentReader> opened, BlockCache& blocks);
  ~OpenSegment();

  const std::unique_ptr<SegmentReader> reader;
  BlockCache& cache;                                      // It has blocks there, under its address.
  std::vector<std::atomic<const LoadedBlock*>> resident;  // In place, and checked as a whole.
  std::vector<std::atomic<PagedBlock*>> paged;            // Owned.
  std::atomic<bool> used{true};                           // Since the cache last looked.
  int64_t bytes = 0;                                      // The cache's to count, under its lock.
  bool closed = false;
};

// Closes segments that have not been used lately. A reader takes no lock and no reference for a
// row: it holds one Lease for a batch, and a closed segment is destroyed only when all leases that
// are older have ended. Thread-safe.
class SegmentCache {
 public:
  using Slot = std::atomic<OpenSegment*>;  // A table's. Null while its segment is closed.
  using Lease = std::shared_ptr<const void>;

  SegmentCache(int64_t index_bytes, int64_t block_bytes)
      : capacity_(index_bytes), blocks_(block_bytes) {}

  BlockCache& blocks() { return blocks_; }

  // Closes segments until the others fit. Nothing else does, so a batch may open any number. The
  // cache must outlive the lease.
  Lease Hold();

  // Whether opening a segment is likely to close another.
  bool is_full() const { return bytes_ > capacity_ - capacity_ / 8; }

  // Fills an empty slot.
  OpenSegment* Add(Slot& slot, std::unique_ptr<SegmentReader> reader);

  // Counts what a segment has come to hold since.
  void Charge(OpenSegment& segment, int64_t bytes);

  // Up to `limit` of the segments in `slots`, from `*next` on and around. Moves `*next` past them.
  std::vector<OpenSegment*> Some(absl::Span<Slot> slots, size_t limit, size_t* next);

  // Destroys the segments in `slots`, which nobody may be using.
  void Forget(absl::Span<Slot> slots);

 private:
  // What was closed while it was the newest. It keeps all later ones.
  struct Generation {
    ~Generation();

    std::vector<std::unique_ptr<OpenSegment>> closed;
    std::shared_ptr<Generation> next;
  };

  const int64_t capacity_;
  BlockCache blocks_;
  Mutex mutex_;
  std::atomic<int64_t> bytes_{0};
  std::map<Slot*, std::unique_ptr<OpenSegment>> open_ ABSL_GUARDED_BY(mutex_);
  Slot* hand_ ABSL_GUARDED_BY(mutex_) = nullptr;  // The last one that was looked at.
  std::shared_ptr<Generation> newest_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Generation>();
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SEGMENT_CACHE_H_
