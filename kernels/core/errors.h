// What an error means to the code that has to act on it.
//
// A status code cannot say: TensorFlow gives Aborted for ESTALE and for exhausted retries, and
// OutOfRange for EFBIG. So whatever we decide on travels in a payload, which nobody else sets.

#ifndef KERNELS_CORE_ERRORS_H_
#define KERNELS_CORE_ERRORS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tf_databuf {

enum class Meaning {
  kSuperseded,    // There is no point in writing on, and that is no fault.
  kInUse,         // Somebody else holds a lock.
  kEndsEarly,     // A file is shorter than the range that was asked for.
  kFault,         // A disk, a server or a limit of the process has failed a call.
  kUnfitRows,     // Rows were read, and do not make a batch.
  kPositionKept,  // The reader that failed will try the same element again.
};

absl::Status WithMeaning(Meaning meaning, absl::Status status);
bool Means(Meaning meaning, const absl::Status& status);

// `why` completes a sentence about a snapshot, such as "it is finished".
absl::Status SupersededError(absl::string_view why);
absl::Status InUseError(absl::string_view folder);
absl::Status EndsEarlyError(absl::string_view path);

// What a file system reports for a call that failed. Never OutOfRange, which tf.data and Keras take
// for the end of the data.
absl::Status FileSystemError(absl::StatusCode code, absl::string_view message);
absl::Status ErrnoError(int number, absl::string_view message);

// Whether the error says nothing about what is stored, so that trying again may help and nothing
// may be given up for it. It judges the errors of TensorFlow's own readers too.
bool MayPass(const absl::Status& status);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ERRORS_H_
