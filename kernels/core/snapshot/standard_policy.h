// The policies of tdb.snapshot and tdb.materialize.

#ifndef KERNELS_CORE_SNAPSHOT_STANDARD_POLICY_H_
#define KERNELS_CORE_SNAPSHOT_STANDARD_POLICY_H_

#include <cstdint>
#include <string>

#include "kernels/core/snapshot/policy.h"

namespace tf_databuf {

inline constexpr int kMaxParts = 1 << 20;

// Whoever finds no finished snapshot writes a run of its own, and the first to finish wins.
// Restored writers share their run, but never a file name.
class StandardPolicy : public Policy {
 public:
  // With no shards, rows name theirs.
  explicit StandardPolicy(int num_shards) : num_shards_(num_shards) {}

  absl::StatusOr<Action> Decide(FileSystem& files, const std::string& folder,
                                bool readable) const override;
  absl::StatusOr<std::string> ChooseRun(FileSystem& files,
                                        const std::string& folder) const override;
  absl::Status Begin(const RunPaths& paths, Metadata& metadata) const override;
  absl::Status TakeOver(const RunPaths& paths, const Metadata& saved) const override;
  Layout LayoutAt(const RunPaths& paths, const Metadata& metadata,
                  int64_t expected_rows) const override;
  absl::Status CheckStillWanted(const RunPaths& paths) const override;
  absl::Status Commit(const RunPaths& paths, Metadata metadata) const override;
  bool removes_strays(const FileSystem& files) const override { return !files.is_object_store(); }

 private:
  const int num_shards_;
};

// One of several writers that each write a part of the rows. A finished part leaves a record, and
// whoever finds all of the records joins them into the snapshot.
class PartPolicy : public StandardPolicy {
 public:
  PartPolicy(int num_shards, int part, int num_parts)
      : StandardPolicy(num_shards), part_(part), num_parts_(num_parts) {}

  // kPassThrough means that this part is done and others are not.
  absl::StatusOr<Action> Decide(FileSystem& files, const std::string& folder,
                                bool readable) const override;
  absl::Status CheckStillWanted(const RunPaths& paths) const override;
  absl::Status Commit(const RunPaths& paths, Metadata metadata) const override;
  std::string part() const override { return RecordName(part_); }

 private:
  std::string RecordName(int part) const;
  absl::StatusOr<bool> JoinIfComplete(FileSystem& files, const std::string& folder) const;

  const int part_;
  const int num_parts_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_STANDARD_POLICY_H_
