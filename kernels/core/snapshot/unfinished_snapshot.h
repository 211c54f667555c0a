// A snapshot that is being written: a claimed run, from its first row to its commit.

#ifndef KERNELS_CORE_SNAPSHOT_UNFINISHED_SNAPSHOT_H_
#define KERNELS_CORE_SNAPSHOT_UNFINISHED_SNAPSHOT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/owning_process.h"
#include "kernels/core/snapshot/policy.h"
#include "kernels/core/snapshot/writer.h"

namespace tf_databuf {

struct WritingOptions {
  FileSystem& files;
  Executor& executor;
  const Policy& policy;
  std::string folder;
  EncodingOptions encoding;
  int64_t expected_rows = -1;
};

// Not thread-safe. After an error it is of no more use. One that means kSuperseded is no fault;
// its message says why there is no point in writing on. What the options refer to must outlive it.
// In a forked child it fails at once, and leaves the run to the parent.
class UnfinishedSnapshot {
 public:
  // `description` gives the schema, the element spec, the labels and the ingredients.
  static absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> Begin(const WritingOptions& options,
                                                                   Metadata description);

  // Continues from what Save() gave: any number of times, and whatever its writer did afterwards.
  static absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> Resume(const WritingOptions& options,
                                                                    absl::string_view state);

  // Removes the run unless it was saved or offered for a commit.
  ~UnfinishedSnapshot();

  absl::Status Append(const Batch& batch, int64_t shard_value = 0);

  // For ingredients that come to light during the pass. Amend() and Save() let `amender` add them.
  void set_amender(std::function<absl::Status(Json::Value& ingredients)> amender) {
    amender_ = std::move(amender);
  }
  absl::Status Amend() { return amender_ ? amender_(metadata_.ingredients) : absl::OkStatus(); }

  // Makes the rows so far durable, and keeps the run from being taken for a dead one.
  absl::StatusOr<std::string> Save();

  absl::Status Commit();

  // Moves a run that was never saved to the folder of another snapshot, and commits it there. It
  // is for rows whose key is known only after the last.
  absl::Status CommitIn(const std::string& folder);

  int64_t rows() const { return writer_->rows(); }
  bool between_blocks() const { return writer_->between_blocks(); }
  const RunPaths& paths() const { return paths_; }
  const Schema& schema() const { return metadata_.schema; }
  const Json::Value& element_spec() const { return metadata_.element_spec; }
  const Json::Value& ingredients() const { return metadata_.ingredients; }

 private:
  UnfinishedSnapshot(const WritingOptions& options, RunPaths paths, Metadata metadata);

  void StartWriter();
  absl::Status Flush();
  void MergeSmallSegments();
  absl::Status Finish();
  absl::Status CheckFiles() const;
  absl::Status Explain(const absl::Status& status) const;

  const OwningProcess owner_;
  const WritingOptions options_;
  RunPaths paths_;
  Metadata metadata_;
  std::function<absl::Status(Json::Value&)> amender_;
  std::unique_ptr<FolderLock> lock_;
  std::unique_ptr<Writer> writer_;
  bool noted_as_saved_ = false;
  bool keep_run_ = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_UNFINISHED_SNAPSHOT_H_
