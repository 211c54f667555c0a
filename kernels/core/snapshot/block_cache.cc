#include "kernels/core/snapshot/block_cache.h"

namespace tf_databuf {

std::shared_ptr<const LoadedBlock> BlockCache::Use(Entry& entry) {
  if (entry.bytes > 0) newest_first_.splice(newest_first_.begin(), newest_first_, entry.recency);
  return entry.block;
}

std::shared_ptr<const LoadedBlock> BlockCache::Find(Key key) {
  MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : Use(found->second);
}

BlockCache::Loaded BlockCache::FindOrLoad(Key key, absl::FunctionRef<Loaded()> load) {
  {
    MutexLock lock(mutex_);
    while (!entries_.try_emplace(key).second) {
      if (entries_[key].block != nullptr) return Use(entries_[key]);
      loaded_.Wait(mutex_);
    }
  }
  Loaded block = load();

  MutexLock lock(mutex_);
  loaded_.NotifyAll();
  if (!block.ok()) {
    entries_.erase(key);
    return block;
  }
  Entry& entry = entries_[key];
  entry.block = *block;
  // Each counts for something, so that a block whose chunks are empty is evicted too.
  for (const Bytes& buffer : entry.block->buffers)
    entry.bytes += sizeof buffer + buffer.span().size();
  if (entry.bytes > 0) entry.recency = newest_first_.insert(newest_first_.begin(), key);
  bytes_ += entry.bytes;
  while (bytes_ > capacity_ && newest_first_.size() > 1) {
    bytes_ -= entries_.extract(newest_first_.back()).mapped().bytes;
    newest_first_.pop_back();
  }
  return block;
}

void BlockCache::Forget(const void* segment) {
  MutexLock lock(mutex_);
  auto entry = entries_.lower_bound({segment, 0});
  for (; entry != entries_.end() && entry->first.first == segment; entry = entries_.erase(entry)) {
    if (entry->second.bytes > 0) newest_first_.erase(entry->second.recency);
    bytes_ -= entry->second.bytes;
  }
}

}  // namespace tf_databuf
