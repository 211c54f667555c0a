#include "kernels/core/snapshot/garbage.h"

#include <algorithm>
#include <optional>

#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"

namespace tf_databuf {

absl::StatusOr<std::vector<RunInfo>> CollectGarbage(FileSystem& files, const std::string& folder,
                                                    int64_t expiry_micros, bool dry_run) {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  TDB_ASSIGN_OR_RETURN(const std::vector<RunInfo> runs, ListRuns(files, folder));
  const bool idle = std::none_of(runs.begin(), runs.end(),
                                 [](const RunInfo& run) { return run.state == RunState::kLive; });
  const bool expired = idle && metadata && metadata->created_micros < expiry_micros;
  // The metadata goes first, so that a crash leaves dead runs and not a damaged snapshot.
  if (expired && !dry_run) {
    TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, kMetadataName)));
    TDB_RETURN_IF_ERROR(files.Sync({folder}));
  }

  std::vector<RunInfo> removed;
  for (const RunInfo& run : runs) {
    const bool old = idle && run.modified_nanos / 1000 < expiry_micros;
    const auto removable = [&](RunState state) {
      return state == RunState::kDead || state == RunState::kLost ||
             (state == RunState::kSaved && (old || expired));
    };
    bool goes = removable(run.state) || (expired && run.state == RunState::kFinished);
    if (goes && !dry_run) {
      TDB_ASSIGN_OR_RETURN(goes, RemoveRunIf(files, folder, run.name, removable));
    }
    if (goes) removed.push_back(run);
  }
  if (!dry_run && (expired || !removed.empty())) TDB_RETURN_IF_ERROR(files.Remove(folder));
  return removed;
}

}  // namespace tf_databuf
