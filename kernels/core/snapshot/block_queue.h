// Encodes blocks on many threads and stores them in order, while the caller goes on.

#ifndef KERNELS_CORE_SNAPSHOT_BLOCK_QUEUE_H_
#define KERNELS_CORE_SNAPSHOT_BLOCK_QUEUE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "kernels/core/executor.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/block_builder.h"
#include "kernels/core/throttle.h"

namespace tf_databuf {

struct EncodingOptions {
  Compression compression = Compression::kAuto;
  int64_t max_threads = 0;  // By default, all of the executor's.
  int64_t max_blocks = 0;  // That may be in the queue. By default, enough to keep the threads busy.
};

// For one calling thread. Each method gives the first error of any `store` so far; after one,
// nothing more is stored.
class BlockQueue {
 public:
  // Called on some thread, one at a time, in the order of Push().
  using Store = std::function<absl::Status(const EncodedBlock&)>;

  BlockQueue(Executor& executor, const EncodingOptions& options);

  // Drops the blocks that wait, and waits for those that are being worked on.
  ~BlockQueue();

  // Waits while too many bytes are in the queue, which bounds memory when the disk is slow.
  absl::Status Push(BlockBuilder block, Store store);

  // Waits until every block is stored.
  absl::Status Drain();

  // With the limit on threads that the options set.
  Executor& executor() { return executor_; }

 private:
  struct Job {
    BlockBuilder block;
    Store store;
    int64_t bytes;
    EncodedBlock encoded;
    bool ready = false;
  };

  void Work(Job& job);
  bool failed();

  Throttle executor_;
  const int64_t max_bytes_;
  Mutex mutex_;
  Condition changed_;
  std::deque<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool storing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_BLOCK_QUEUE_H_
