// How a call of materialize finds, and continues, the run of one that was stopped.

#ifndef KERNELS_SNAPSHOT_WRITING_STOPPED_RUNS_H_
#define KERNELS_SNAPSHOT_WRITING_STOPPED_RUNS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/snapshot/writing/progress_note.h"

namespace tf_databuf {

// Offers `go_on` the notes that stopped runs of this part have left in `folder`, newest first,
// until it gives OK. A run that it refuses for good is removed. Gives a notice for the user, or "".
absl::StatusOr<std::string> ContinueStoppedRun(
    const std::string& folder, const std::string& part,
    absl::FunctionRef<absl::Status(ProgressNote&)> go_on);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_STOPPED_RUNS_H_
