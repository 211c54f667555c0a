// Where rows are stored, under which key and by which rules: what every way of writing shares.

#ifndef KERNELS_SNAPSHOT_WRITING_DESTINATION_H_
#define KERNELS_SNAPSHOT_WRITING_DESTINATION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/open_tables.h"
#include "kernels/core/snapshot/policy.h"
#include "kernels/core/snapshot/unfinished_snapshot.h"
#include "kernels/snapshot/key/pipeline_key.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// What a pass finds at its first element.
struct Location {
  ResolvedKey key;
  std::string folder;  // To write to. It may have another prefix than the table's.
};

// Immutable once it is configured and, unless it is named, has its key.
class Destination {
 public:
  // From an op's input `path` and its attributes `policy`, `compression`, `key`, `code`,
  // `python_values`, `check_sources` and `sources`. See DatabufSnapshotDataset.
  absl::Status Configure(tensorflow::OpKernelContext* ctx);

  bool is_named() const { return !name_.empty(); }
  const std::vector<std::string>& code() const { return code_; }
  void set_key(PipelineKey key) { key_ = std::move(key); }

  const Policy& policy() const { return *policy_; }

  absl::StatusOr<Location> Locate(tensorflow::data::IteratorContext* ctx) const;

  // The same under `name`, whatever the destination's own key is.
  absl::StatusOr<Location> LocateAs(tensorflow::data::IteratorContext* ctx,
                                    const std::string& name) const;

  // Null if the snapshot is not finished.
  absl::StatusOr<std::shared_ptr<Table>> FindFinished(const Location& location) const;

  // Notes the files that a new pass opens for as long as the result lives, unless that is null.
  PipelineKey::Amender Watch() const;

  // `description` gives the schema, the element spec and the labels. `expected_rows` is negative
  // if it is unknown.
  absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> BeginWriting(const Location& location,
                                                                   Metadata description,
                                                                   int64_t expected_rows) const;
  absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> ResumeWriting(const Location& location,
                                                                    absl::string_view state,
                                                                    int64_t expected_rows) const;

  // Commits `unfinished`, unless something that its key stands for has changed since it was begun.
  // A `folder` other than its own takes it over.
  absl::Status Commit(tensorflow::data::IteratorContext* ctx, UnfinishedSnapshot& unfinished,
                      const std::string& folder) const;

 private:
  WritingOptions WritingOptionsAt(const Location& location, int64_t expected_rows) const;

  std::string read_root_;
  std::string write_root_;
  EncodingOptions encoding_;
  TableOptions table_options_;
  std::unique_ptr<const Policy> policy_;
  std::shared_ptr<OpenTables> open_tables_;

  std::string name_;
  std::vector<std::string> code_;
  std::optional<PipelineKey> key_;  // Under a name, only if the pipeline can be hashed.
  KeyOptions key_options_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_DESTINATION_H_
