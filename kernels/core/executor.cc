#include "kernels/core/executor.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "kernels/core/mutex.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Outlives the loop if a task starts late. Such a task finds nothing to claim, and so never calls
// `work`, which is gone by then.
class Loop {
 public:
  Loop(int64_t count, absl::FunctionRef<absl::Status(int64_t)> work) : count_(count), work_(work) {}

  void Work() {
    int64_t finished = 0;
    absl::Status status;
    for (int64_t i; (i = next_.fetch_add(1)) < count_; ++finished) {
      if (status.ok()) status = work_(i);
    }
    MutexLock lock(mutex_);
    if (status_.ok()) status_ = std::move(status);
    finished_ += finished;
    if (finished_ == count_) done_.NotifyAll();
  }

  absl::Status Wait() {
    MutexLock lock(mutex_);
    while (finished_ < count_) done_.Wait(mutex_);
    return std::exchange(status_, absl::OkStatus());
  }

 private:
  const int64_t count_;
  const absl::FunctionRef<absl::Status(int64_t)> work_;
  std::atomic<int64_t> next_{0};
  Mutex mutex_;
  Condition done_;
  int64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status ParallelFor(Executor& executor, int64_t count, int64_t max_threads,
                         absl::FunctionRef<absl::Status(int64_t)> work) {
  const int64_t threads = std::min({count, max_threads, int64_t{executor.num_threads()}});
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) TDB_RETURN_IF_ERROR(work(i));
    return absl::OkStatus();
  }
  const auto loop = std::make_shared<Loop>(count, work);
  for (int64_t i = 1; i < threads; ++i) executor.Schedule([loop] { loop->Work(); });
  loop->Work();
  return loop->Wait();
}

}  // namespace tf_databuf
