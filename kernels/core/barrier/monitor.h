// A lock with lines of waiting operations, none of which occupies a thread.

#ifndef KERNELS_CORE_BARRIER_MONITOR_H_
#define KERNELS_CORE_BARRIER_MONITOR_H_

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/mutex.h"

namespace tf_databuf {

// Guards some state that it knows nothing of. An operation that cannot go on is parked, and the
// thread that next changes the state tries it again. Thread-safe.
class Monitor {
 public:
  // Each line is served in order of arrival. A take is tried only when no insert can go on.
  enum Line { kInserts, kTakes };

  class Waiter {
   public:
    Line line = kTakes;
    // Optional. Runs once, under the lock, and may refuse the operation before it gets in line.
    std::function<absl::Status()> admit;
    // Runs under the lock. Gives the outcome, or changes nothing and gives nullopt.
    std::function<std::optional<absl::Status>()> attempt;
    // Runs exactly once, outside the lock, on whichever thread settled the outcome.
    std::function<void(absl::Status)> finish;

   private:
    friend class Monitor;
    std::optional<absl::Status> outcome_;
    std::optional<std::list<std::shared_ptr<Waiter>>::iterator> place_;
  };

  // Runs `body` under the lock, and then every waiter that it has enabled.
  void Run(absl::FunctionRef<void()> body) ABSL_LOCKS_EXCLUDED(mutex_);

  // Gives true if the waiter had to be parked.
  bool Submit(const std::shared_ptr<Waiter>& waiter) ABSL_LOCKS_EXCLUDED(mutex_);

  // Makes `reason` the outcome, unless there is one. May come before Submit.
  void Abort(const std::shared_ptr<Waiter>& waiter, absl::Status reason)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Waiters = std::vector<std::shared_ptr<Waiter>>;

  static void Finish(const Waiters& settled);
  Waiters Serve() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ServeFirst(Line line, Waiters& settled) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::array<std::list<std::shared_ptr<Waiter>>, 2> lines_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BARRIER_MONITOR_H_
