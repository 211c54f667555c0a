// Writes a snapshot of batches that Python hands in, from arrays, tables or a loader.

#ifndef KERNELS_SNAPSHOT_WRITING_INTAKE_H_
#define KERNELS_SNAPSHOT_WRITING_INTAKE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/writing/destination.h"
#include "kernels/snapshot/writing/progress_note.h"

namespace tf_databuf {

// Not thread-safe. An error of writing gives the snapshot up.
class Intake {
 public:
  // Finds the snapshot, and a stopped run to continue whose positions meant `source` too. The
  // answer says whether it `writes`, and has a `notice` and, for a continued run, its `rows`,
  // `position` and `element_spec`.
  absl::StatusOr<Json::Value> Open(tensorflow::OpKernelContext* ctx, std::string source);

  // Starts with no rows, and removes any run that it has had.
  absl::Status Begin(Metadata description);

  // See CellViewer::ViewBatch().
  absl::Status Append(absl::Span<const tensorflow::Tensor> tensors);

  // Lets a later call continue. `position` is the source's own.
  absl::Status Save(int64_t position);

  // A `name` replaces the one that it was opened under.
  absl::Status Commit(tensorflow::OpKernelContext* ctx, const std::string& name);

  // Lets go of the run. One that was saved stays.
  void Close();

  // Removes the run, saved or not.
  absl::Status Discard();

  const std::string& folder() const { return location_.folder; }

  // Whether another writer has finished the snapshot or the part. Then the rest does nothing.
  bool superseded() const { return superseded_; }

 private:
  absl::StatusOr<bool> NeedsWriting() const;
  absl::Status GoOn(ProgressNote& note, Json::Value& answer);
  absl::Status Adopt(absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> unfinished);
  absl::Status WithUnfinished(absl::FunctionRef<absl::Status()> work);

  Destination destination_;
  std::string source_;
  Location location_;
  PipelineKey::Amender watch_;  // From before Begin(), since finding the schema opens files too.
  std::unique_ptr<UnfinishedSnapshot> unfinished_;
  std::optional<CellViewer> viewer_;
  bool superseded_ = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_INTAKE_H_
