// The one rule for the version that every stored form carries.

#ifndef KERNELS_CORE_FORMAT_VERSION_H_
#define KERNELS_CORE_FORMAT_VERSION_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace tf_databuf {

// Accepts the versions from 1 to `newest`. `what` starts the message: "The checkpoint".
inline absl::Status CheckFormatVersion(absl::string_view what, int64_t found, int64_t newest = 1) {
  if (found < 1) {
    return absl::DataLossError(absl::StrCat(what, " has no valid format version: it is damaged."));
  }
  if (found > newest) {
    return absl::UnimplementedError(
        absl::StrCat(what, " has format version ", found, ", so a newer tf_databuf wrote it. This ",
                     "one reads up to version ", newest, ". Upgrade tf_databuf."));
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf

#endif  // KERNELS_CORE_FORMAT_VERSION_H_
