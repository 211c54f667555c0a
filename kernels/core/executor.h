#ifndef KERNELS_CORE_EXECUTOR_H_
#define KERNELS_CORE_EXECUTOR_H_

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace tf_databuf {

// Runs tasks on background threads. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual int num_threads() const = 0;
  virtual void Schedule(std::function<void()> task) = 0;

  // For work that waits for nothing. An executor whose threads wait for a network gives another,
  // where that work neither queues behind them nor takes more threads than there are cores.
  virtual Executor& ForComputing() { return *this; }
};

// Calls `work` for 0 to count - 1 on up to `max_threads` threads, and gives the first error. The
// caller works too and never waits for a task that has not started, so a busy executor is no harm.
absl::Status ParallelFor(Executor& executor, int64_t count, int64_t max_threads,
                         absl::FunctionRef<absl::Status(int64_t)> work);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_EXECUTOR_H_
