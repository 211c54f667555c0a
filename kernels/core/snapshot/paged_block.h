// A block on a cold disk, of which only the pages that rows need are fetched and checked.

#ifndef KERNELS_CORE_SNAPSHOT_PAGED_BLOCK_H_
#define KERNELS_CORE_SNAPSHOT_PAGED_BLOCK_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/core/row_range.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/index.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

// Where a row's values lie may stand in other pages, so a row is fetched in up to four rounds. A
// round waits only for what the one before has asked for: taking many rows through each round
// together keeps the disk busy. Thread-safe.
class PagedBlock {
 public:
  enum class Goal {
    kAsked,    // The disk has been asked for all pages, checked or not, since they may be evicted.
    kChecked,  // They have passed their checksums.
  };
  enum class Progress { kWaiting, kDone, kDamaged };

  // The block's `wanted` chunks must be readable in place in `file`. With `is_checked` they are
  // known to be sound. The arguments must outlive it.
  PagedBlock(const Schema& schema, const Index& index, int number, const std::vector<bool>& wanted,
             const MappedFile& file, const std::string& file_name, bool is_checked);

  // Only rows that have reached kChecked may be read.
  const LoadedBlock& block() const { return block_; }
  bool is_checked() const { return unchecked_ == 0; }

  // Rounds count from 0, and follow each other for as long as the result is kWaiting.
  Progress Fetch(RowRange rows, Goal goal, int round);

  // Whether rows are so small, and so many were read, that the rest is best fetched at once.
  bool is_in_demand() const { return visits_.load(std::memory_order_relaxed) > 2 * num_pages(); }

  // Of the wanted chunks, as they are stored.
  int64_t stored_bytes() const { return stored_bytes_; }

 private:
  class Round;
  struct Stored {
    int64_t offset;      // In the file.
    int64_t first_page;  // Among those of the block.
  };

  int64_t num_pages() const { return stored_.back().first_page; }
  bool IsChecked(int64_t page) const { return checked_[page / 64] >> page % 64 & 1; }
  bool Check(int chunk, int64_t page);

  const Schema& schema_;
  const Index& index_;
  const int number_;
  const std::vector<bool>& wanted_;
  LoadedBlock block_;
  int64_t stored_bytes_ = 0;
  std::vector<Stored> stored_;                  // By chunk, and one more for their end.
  std::vector<std::atomic<uint64_t>> checked_;  // A bit for each page.
  std::atomic<int64_t> unchecked_{0};
  std::atomic<int64_t> visits_{0};  // To pages, by rows that were to be checked.
};

// The bytes of blocks, pages and indexes that this process has loaded from snapshots.
std::atomic<int64_t>& BytesLoaded();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_PAGED_BLOCK_H_
