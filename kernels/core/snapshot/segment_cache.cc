#include "kernels/core/snapshot/segment_cache.h"

#include <utility>

namespace tf_databuf {

OpenSegment::OpenSegment(std::unique_ptr<SegmentReader> opened, BlockCache& blocks)
    : reader(std::move(opened)),
      cache(blocks),
      resident(reader->index().num_blocks()),
      paged(resident.size()) {}

OpenSegment::~OpenSegment() {
  cache.Forget(this);
  for (const PagedBlock* block : paged) delete block;
}

// The outermost call destroys a chain of any length, so that it cannot overflow the stack.
SegmentCache::Generation::~Generation() {
  thread_local std::shared_ptr<Generation>* to_release = nullptr;
  if (to_release != nullptr) {
    *to_release = std::move(next);
    return;
  }
  to_release = &next;
  while (next != nullptr) std::exchange(next, nullptr).reset();
  to_release = nullptr;
}

SegmentCache::Lease SegmentCache::Hold() {
  std::shared_ptr<Generation> ended;  // Released after the lock.
  MutexLock lock(mutex_);
  if (bytes_ <= capacity_) return newest_;
  // Readers that keep marking segments get a second chance for one turn only.
  for (size_t chances = open_.size(); bytes_ > capacity_ && open_.size() > 1;) {
    auto entry = open_.upper_bound(hand_);
    if (entry == open_.end()) entry = open_.begin();
    hand_ = entry->first;
    OpenSegment& segment = *entry->second;
    if (segment.used.exchange(false) && chances > 0) {
      --chances;
      continue;
    }
    *hand_ = nullptr;
    bytes_ -= segment.bytes;
    segment.closed = true;
    newest_->closed.push_back(std::move(open_.extract(entry).mapped()));
  }
  ended = std::exchange(newest_, std::make_shared<Generation>());
  return ended->next = newest_;
}

OpenSegment* SegmentCache::Add(Slot& slot, std::unique_ptr<SegmentReader> reader) {
  auto segment = std::make_unique<OpenSegment>(std::move(reader), blocks_);
  segment->bytes = segment->reader->held_bytes() + 2 * sizeof(void*) * segment->resident.size();
  MutexLock lock(mutex_);
  bytes_ += segment->bytes;
  return slot = (open_[&slot] = std::move(segment)).get();
}

void SegmentCache::Charge(OpenSegment& segment, int64_t bytes) {
  MutexLock lock(mutex_);
  if (segment.closed) return;
  segment.bytes += bytes;
  bytes_ += bytes;
}

std::vector<OpenSegment*> SegmentCache::Some(absl::Span<Slot> slots, size_t limit, size_t* next) {
  std::vector<OpenSegment*> some;
  MutexLock lock(mutex_);
  Slot* const from = slots.begin() + *next;
  for (const auto& [begin, end] : {std::pair(from, slots.end()), std::pair(slots.begin(), from)}) {
    const auto last = open_.lower_bound(end);
    for (auto entry = open_.lower_bound(begin); entry != last && some.size() < limit; ++entry) {
      some.push_back(entry->second.get());
      *next = entry->first - slots.begin() + 1;
    }
  }
  return some;
}

void SegmentCache::Forget(absl::Span<Slot> slots) {
  std::vector<std::unique_ptr<OpenSegment>> forgotten;  // Destroyed after the lock.
  MutexLock lock(mutex_);
  const auto last = open_.lower_bound(slots.end());
  for (auto entry = open_.lower_bound(slots.begin()); entry != last; entry = open_.erase(entry)) {
    bytes_ -= entry->second->bytes;
    forgotten.push_back(std::move(entry->second));
  }
}

}  // namespace tf_databuf
