#include "kernels/core/snapshot/garbage.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Whether a crash in Publish() left it behind.
bool IsUnpublished(absl::string_view name) {
  constexpr absl::string_view kMark = "-tmp-";
  const size_t mark = name.rfind(kMark);
  if (mark == name.npos) return false;
  const absl::string_view unique = name.substr(mark + kMark.size());
  return unique.size() == 16 && std::all_of(unique.begin(), unique.end(), absl::ascii_isxdigit) &&
         (name.substr(0, mark) == kMetadataName || absl::StartsWith(name, kPartRecordPrefix));
}

// The names of the records of finished parts, by the run that each needs.
absl::StatusOr<std::map<std::string, std::string>> PartRecords(
    FileSystem& files, const std::string& folder, const std::vector<std::string>& names) {
  std::map<std::string, std::string> records;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, kPartRecordPrefix) || IsUnpublished(name)) continue;
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> record, ReadMetadata(files, folder, name));
    if (record) records[record->runs[0]] = name;
  }
  return records;
}

// Where there are no locks, a run passes for live as soon as its metadata is gone, if it is recent.
bool HasNoLocks(FileSystem& files, const std::string& run_path) {
  const auto lock = files.Lock(run_path, LockMode::kExclusiveOrFail);
  return lock.ok() && *lock == nullptr;
}

}  // namespace

absl::StatusOr<std::vector<RunInfo>> CollectGarbage(FileSystem& files, const std::string& folder,
                                                    int64_t expiry_micros, bool dry_run) {
  // Listed before the runs are judged, so that whoever is publishing one of these shows as live.
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  TDB_ASSIGN_OR_RETURN(auto records, PartRecords(files, folder, names));
  TDB_ASSIGN_OR_RETURN(const std::vector<RunInfo> runs, ListRuns(files, folder));
  const bool idle = std::none_of(runs.begin(), runs.end(),
                                 [](const RunInfo& run) { return run.state == RunState::kLive; });
  const bool expired = idle && metadata && metadata->created_micros < expiry_micros;
  // The metadata goes first, so that a crash leaves dead runs and not a damaged snapshot.
  if (expired && !dry_run) {
    TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, kMetadataName)));
    TDB_RETURN_IF_ERROR(files.Sync({folder}));
    TDB_RETURN_IF_ERROR(files.Remove(folder + kGraphSuffix));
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
      // A record without its run would make the part count as done.
      if (const auto record = records.extract(run.name)) {
        TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, record.mapped())));
      }
      const bool was_finished = run.state == RunState::kFinished && metadata->finished;
      if (was_finished && HasNoLocks(files, JoinPath(folder, run.name))) {
        TDB_RETURN_IF_ERROR(EraseRun(files, folder, run.name));
      } else {
        TDB_ASSIGN_OR_RETURN(goes, RemoveRunIf(files, folder, run.name, removable));
      }
    }
    if (goes) removed.push_back(run);
  }
  if (dry_run) return removed;

  // Parts may be joined, and so their metadata published, by a process that has no run.
  for (const std::string& name : names) {
    if (idle && records.empty() && IsUnpublished(name)) {
      TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, name)));
    }
  }
  if (expired || !removed.empty()) TDB_RETURN_IF_ERROR(files.Remove(folder));
  return removed;
}

}  // namespace tf_databuf
