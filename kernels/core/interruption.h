// Lets Ctrl-C end long work in a kernel. Python only notes a signal, and cannot act on it while its
// main thread waits for an op.

#ifndef KERNELS_CORE_INTERRUPTION_H_
#define KERNELS_CORE_INTERRUPTION_H_

#include <chrono>
#include <functional>

#include "absl/status/status.h"

namespace tf_databuf {

// Counts SIGINT from now on, besides calling the handler that it has now. Whoever installs another
// handler ends the watch.
void WatchInterrupts();

unsigned InterruptsSoFar();

// Tells one piece of work whether a watched interrupt has come since it began. Thread-safe.
class Interruption {
 public:
  // `cancelled` may give another reason to stop.
  explicit Interruption(std::function<bool()> cancelled = nullptr);

  // Cancelled if the work should stop.
  absl::Status Check() const;

 private:
  std::function<bool()> cancelled_;
  std::chrono::steady_clock::time_point start_;
  unsigned interrupts_before_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_INTERRUPTION_H_
