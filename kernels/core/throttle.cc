#include "kernels/core/throttle.h"

#include <deque>

#include "kernels/core/mutex.h"

namespace tf_databuf {

struct Throttle::Backlog {
  // Null when there is none, which also retires the calling thread.
  std::function<void()> Take() {
    MutexLock lock(mutex);
    if (tasks.empty()) {
      --running;
      return nullptr;
    }
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }

  Mutex mutex;
  std::deque<std::function<void()>> tasks ABSL_GUARDED_BY(mutex);
  int running ABSL_GUARDED_BY(mutex) = 0;
};

Throttle::Throttle(Executor& executor, int64_t max_threads)
    : executor_(executor),
      num_threads_(max_threads > 0 && max_threads < executor.num_threads()
                       ? max_threads
                       : executor.num_threads()),
      backlog_(num_threads_ < executor.num_threads() ? std::make_shared<Backlog>() : nullptr) {}

void Throttle::Schedule(std::function<void()> task) {
  if (backlog_ == nullptr) return executor_.Schedule(std::move(task));
  {
    MutexLock lock(backlog_->mutex);
    backlog_->tasks.push_back(std::move(task));
    if (backlog_->running == num_threads_) return;
    ++backlog_->running;
  }
  executor_.Schedule([backlog = backlog_] {
    while (const std::function<void()> next = backlog->Take()) next();
  });
}

}  // namespace tf_databuf
