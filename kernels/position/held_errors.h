// A stage that reads ahead saves the errors in its buffer too. Restored, it would raise them again
// in every run, although a fault has long passed.

#ifndef KERNELS_POSITION_HELD_ERRORS_H_
#define KERNELS_POSITION_HELD_ERRORS_H_

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tf_databuf {

// From the full names of the values in an iterator's state. What ignore_errors() is going to drop
// does not count.
inline bool HoldsError(absl::Span<const absl::string_view> names) {
  return std::any_of(names.begin(), names.end(), [](absl::string_view name) {
    return (absl::EndsWith(name, "error_message") || absl::EndsWith(name, "_msg")) &&
           !absl::StrContains(name, "::IgnoreErrors::");
  });
}

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_HELD_ERRORS_H_
