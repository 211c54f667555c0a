// Makes adds and draws wait for each other, as a buffer's rate limit says.

#ifndef KERNELS_CORE_BUFFER_GATE_H_
#define KERNELS_CORE_BUFFER_GATE_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/barrier/alarm.h"
#include "kernels/core/barrier/monitor.h"
#include "kernels/core/buffer/buffer.h"

namespace tf_databuf {

// All calls that change the buffer pass through here. A waiting one occupies no thread: whoever
// makes way for it runs it. Without a limit, the gate takes no lock. Thread-safe.
class Gate {
 public:
  enum Side { kAdd, kDraw };

  // One call that may wait.
  class Passage : private Monitor::Waiter {
   public:
    // Runs at most once, on any thread.
    std::function<absl::Status()> work;
    // Gets the outcome of `work`, or the reason why it never ran. Runs once, on any thread.
    using Monitor::Waiter::finish;

   private:
    friend class Gate;
    std::optional<Alarm> alarm_;
  };

  explicit Gate(const Buffer& buffer) : buffer_(buffer) {}

  // For a call that is never held back.
  absl::Status Run(absl::FunctionRef<absl::Status()> work);

  // Gives DeadlineExceeded where the call would have to wait.
  absl::Status TryNow(Side side, absl::FunctionRef<absl::Status()> work);

  // Waits until `timeout`, Ctrl-C or Abort at most. The gate has to live as long as the passage.
  void Enter(Side side, std::chrono::milliseconds timeout, const std::shared_ptr<Passage>& passage);

  // May come before Enter, and does nothing once the outcome is settled.
  void Abort(const std::shared_ptr<Passage>& passage, absl::Status reason);

  // While set, every call that waits or would have to fails with Cancelled.
  void CancelWaits(bool cancelled);

 private:
  std::optional<absl::Status> Attempt(Side side, absl::FunctionRef<absl::Status()> work);
  absl::Status TimeoutError(Side side) const;

  const Buffer& buffer_;
  Monitor monitor_;
  bool cancelled_ = false;  // The monitor guards it.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_GATE_H_
