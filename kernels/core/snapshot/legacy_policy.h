// The policy of tdb.legacy_snapshot.

#ifndef KERNELS_CORE_SNAPSHOT_LEGACY_POLICY_H_
#define KERNELS_CORE_SNAPSHOT_LEGACY_POLICY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/core/snapshot/policy.h"

namespace tf_databuf {

// A run holds files that are numbered without gaps, and the metadata shows it while it is pending.
// The names leave no room for two writers in a run, so a restored writer takes its run over, and
// the earlier one stops before its next file. Whatever decides between writers happens under the
// folder's lock.
//
// An object store has no lock and no rename, so there no two writers ever share a name: a named
// snapshot's run is named like any other, a restored writer marks its files, and a pending run is
// described beside the metadata.
class LegacyPolicy : public Policy {
 public:
  enum class Mode { kAuto, kRead, kWrite };

  // A `named` snapshot has one run, kNamedRun. While that exists, a new one is written beside it
  // and then takes its place.
  LegacyPolicy(Mode mode, bool named, int64_t file_bytes, int64_t expiry_seconds)
      : mode_(mode), named_(named), file_bytes_(file_bytes), expiry_seconds_(expiry_seconds) {}

  bool always_writes() const override { return mode_ == Mode::kWrite; }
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
  bool shows_pending_runs() const override { return true; }

 private:
  // Whether `metadata`, finished or not, keeps a writer in the auto mode from starting.
  bool Blocks(const std::optional<Metadata>& metadata) const;

  absl::Status CheckUnfinished(const RunPaths& paths) const;
  absl::Status Replace(const RunPaths& paths, Metadata metadata) const;

  const Mode mode_;
  const bool named_;
  const int64_t file_bytes_;
  const int64_t expiry_seconds_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_LEGACY_POLICY_H_
