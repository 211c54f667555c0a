// A sequence without steps has no segment, so no batch would show that it was there.

#ifndef KERNELS_BARRIER_EMPTY_SEQUENCES_H_
#define KERNELS_BARRIER_EMPTY_SEQUENCES_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {

// Counts them, and warns of the first, the tenth, the hundredth and so on. Not thread-safe.
class EmptySequences {
 public:
  // `which` starts the warning, as in "The sequence \"a\"".
  void Add(absl::string_view which) {
    if (++count_ < next_warning_) return;
    next_warning_ *= 10;
    LOG(WARNING) << which << " has length 0, so it gives no segment and is left out (" << count_
                 << " so far). Filter out empty sequences, or pad them.";
  }

 private:
  int64_t count_ = 0;
  int64_t next_warning_ = 1;
};

}  // namespace tf_databuf

#endif  // KERNELS_BARRIER_EMPTY_SEQUENCES_H_
