// Ends a wait from outside: at a deadline, or on Ctrl-C.

#ifndef KERNELS_CORE_BARRIER_ALARM_H_
#define KERNELS_CORE_BARRIER_ALARM_H_

#include <chrono>
#include <functional>
#include <optional>

#include "absl/status/status.h"

namespace tf_databuf {

// Calls `ring` at most once, on a thread that all alarms share: with DeadlineExceeded soon after
// `timeout`, or with Cancelled soon after a watched interrupt. The destructor does not wait for a
// call that has been decided on, so `ring` must own what it uses.
class Alarm {
 public:
  Alarm(std::optional<std::chrono::milliseconds> timeout, std::function<void(absl::Status)> ring);
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm();
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BARRIER_ALARM_H_
