#include "kernels/core/snapshot/block_queue.h"

#include <algorithm>

namespace tf_databuf {

BlockQueue::BlockQueue(Executor& executor, const EncodingOptions& options)
    : executor_(executor, options.max_threads),
      max_bytes_(kBlockBytes * (options.max_blocks > 0
                                    ? std::min(options.max_blocks, kMaxBlockRows)
                                    : std::clamp(2 * executor_.num_threads(), 16, 128))) {}

BlockQueue::~BlockQueue() {
  {
    MutexLock lock(mutex_);
    status_.Update(absl::CancelledError());
  }
  Drain().IgnoreError();
}

absl::Status BlockQueue::Push(BlockBuilder block, Store store) {
  constexpr int64_t kJobOverhead = 1024;
  const int64_t bytes = block.held_bytes() + kJobOverhead;
  Job* job = nullptr;
  {
    MutexLock lock(mutex_);
    while (!jobs_.empty() && bytes_ + bytes > max_bytes_) changed_.Wait(mutex_);
    if (!status_.ok()) return status_;
    bytes_ += bytes;
    job = &jobs_.emplace_back(Job{std::move(block), std::move(store), bytes});
  }
  executor_.Schedule([this, job] { Work(*job); });
  return absl::OkStatus();
}

absl::Status BlockQueue::Drain() {
  MutexLock lock(mutex_);
  while (!jobs_.empty()) changed_.Wait(mutex_);
  return status_;
}

bool BlockQueue::failed() {
  MutexLock lock(mutex_);
  return !status_.ok();
}

// Whichever thread finds the oldest job ready stores it, so that no task ever waits for another.
void BlockQueue::Work(Job& job) {
  if (!failed()) job.encoded = std::move(job.block).Encode();

  MutexLock lock(mutex_);
  job.ready = true;
  if (storing_) return;
  storing_ = true;
  while (!jobs_.empty() && jobs_.front().ready) {
    const Job& oldest = jobs_.front();
    if (status_.ok()) {
      mutex_.Unlock();
      const absl::Status stored = oldest.store(oldest.encoded);
      mutex_.Lock();
      status_.Update(stored);
    }
    bytes_ -= oldest.bytes;
    jobs_.pop_front();
    changed_.NotifyAll();
  }
  storing_ = false;
}

}  // namespace tf_databuf
