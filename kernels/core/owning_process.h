// Tells a forked child that an object is its parent's: a private copy, without the threads that
// would release its locks and finish its tasks.

#ifndef KERNELS_CORE_OWNING_PROCESS_H_
#define KERNELS_CORE_OWNING_PROCESS_H_

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace tf_databuf {

// The process that constructed it. Thread-safe, and cheap enough to ask for every row.
class OwningProcess {
 public:
  bool IsThisOne() const { return CurrentId() == id_; }

  // Fails in any other process. `what` names the object, as in "buffer".
  absl::Status CheckMayChange(absl::string_view what) const {
    if (IsThisOne()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("This ", what, " belongs to process ", id_, ", which would not see what the ",
                     "forked process ", CurrentId(), " does to it. Use threads, send the data to ",
                     "that process, or make a new ", what, " in this one."));
  }

 private:
  // getpid() without its system call.
  static pid_t CurrentId() {
    static std::atomic<pid_t> id = [] {
      pthread_atfork(nullptr, nullptr, [] { id = getpid(); });
      return getpid();
    }();
    return id;
  }

  const pid_t id_ = CurrentId();
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_OWNING_PROCESS_H_
