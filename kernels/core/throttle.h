#ifndef KERNELS_CORE_THROTTLE_H_
#define KERNELS_CORE_THROTTLE_H_

#include <functional>
#include <memory>

#include "kernels/core/executor.h"

namespace tf_databuf {

// Runs a limited number of tasks at a time on another executor, which must outlive the tasks.
class Throttle : public Executor {
 public:
  // 0 threads is no limit.
  Throttle(Executor& executor, int64_t max_threads);

  int num_threads() const override { return num_threads_; }
  void Schedule(std::function<void()> task) override;
  Executor& ForComputing() override { return backlog_ ? *this : executor_.ForComputing(); }

 private:
  struct Backlog;

  Executor& executor_;
  const int num_threads_;
  const std::shared_ptr<Backlog> backlog_;  // Outlives the throttle while tasks run.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_THROTTLE_H_
