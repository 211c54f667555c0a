#ifndef KERNELS_CORE_SNAPSHOT_BLOCK_CACHE_H_
#define KERNELS_CORE_SNAPSHOT_BLOCK_CACHE_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/chunk.h"

namespace tf_databuf {

// A block whose wanted chunks have passed their checksums and can be read.
struct LoadedBlock {
  int64_t rows = 0;
  std::vector<Chunk> chunks;            // By Schema::chunk().
  std::vector<Bytes> buffers;           // What chunks point into, other than `mapping`.
  const MappedFile* mapping = nullptr;  // Its segment owns it.
  const std::string* file = nullptr;    // For messages. Its segment owns it.
};

// Keeps the most recently used blocks, up to a number of bytes in their buffers. A block without
// buffers stays until it is forgotten. Thread-safe; threads that miss the same block load it once.
class BlockCache {
 public:
  using Loaded = absl::StatusOr<std::shared_ptr<const LoadedBlock>>;
  using Key = std::pair<const void*, int64_t>;  // A segment, and the block's number in it.

  explicit BlockCache(int64_t capacity) : capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }

  // Null if the block is not there yet.
  std::shared_ptr<const LoadedBlock> Find(Key key);

  Loaded FindOrLoad(Key key, absl::FunctionRef<Loaded()> load);

  // Drops a segment's blocks, none of which may be loading.
  void Forget(const void* segment);

 private:
  struct Entry {
    std::shared_ptr<const LoadedBlock> block;  // Null while it is being loaded.
    int64_t bytes = 0;
    std::list<Key>::iterator recency;  // Only if it has bytes.
  };

  std::shared_ptr<const LoadedBlock> Use(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t capacity_;
  Mutex mutex_;
  Condition loaded_;
  std::map<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::list<Key> newest_first_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_BLOCK_CACHE_H_
