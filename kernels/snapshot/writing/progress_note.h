// What materialize leaves beside its run, so that a later call can continue it.

#ifndef KERNELS_SNAPSHOT_WRITING_PROGRESS_NOTE_H_
#define KERNELS_SNAPSHOT_WRITING_PROGRESS_NOTE_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/position/saved_state.h"

namespace tf_databuf {

struct ProgressNote {
  // A CRC32C of the rest, a version, each a uint32, and then a NameAttrList with the strings under
  // their names here, and the position's tensors.
  absl::StatusOr<std::string> Serialize() const;
  static absl::StatusOr<ProgressNote> Parse(absl::string_view bytes);

  std::string part;
  std::string obstacle;  // Why the run cannot be continued. Then the rest is empty.
  std::string stages;
  std::string unfinished;
  SavedState position;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_PROGRESS_NOTE_H_
