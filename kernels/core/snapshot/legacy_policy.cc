#include "kernels/core/snapshot/legacy_policy.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr char kEnding[] = ".snapshot";

// Without a lock, a pending run's metadata could land on top of a finished one's.
std::string PendingName(const FileSystem& files) {
  return absl::StrCat(kMetadataName, files.is_object_store() ? "-tmp-pending" : "");
}

// The finished snapshot, or else the newest pending run.
absl::StatusOr<std::optional<Metadata>> ReadLatest(FileSystem& files, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(std::optional<Metadata> metadata, ReadMetadata(files, folder));
  if (metadata || !files.is_object_store()) return metadata;
  return ReadMetadata(files, folder, PendingName(files));
}

absl::Status PublishMetadata(const RunPaths& paths, const Metadata& metadata) {
  const std::string name = metadata.finished ? kMetadataName : PendingName(paths.files);
  return Publish(paths.files, JoinPath(paths.folder, name), FormatMetadata(metadata),
                 /*replace=*/true);
}

bool IsStaged(absl::string_view run) { return absl::StrContains(run, "-tmp-"); }

// Commits a staged run and gives it its final name. The metadata resolves to whole files at every
// moment, since it means the staged folder for as long as that exists.
absl::Status Promote(const RunPaths& paths, Metadata metadata) {
  metadata.staged_run = paths.run;
  metadata.runs = {kNamedRun};
  for (Segment& segment : metadata.contents.segments) segment.run = kNamedRun;
  TDB_RETURN_IF_ERROR(PublishMetadata(paths, metadata));
  TDB_RETURN_IF_ERROR(EraseRun(paths.files, paths.folder, kNamedRun));
  TDB_RETURN_IF_ERROR(
      paths.files.Rename(paths.run_path(), JoinPath(paths.folder, kNamedRun), /*replace=*/true));
  TDB_RETURN_IF_ERROR(paths.files.Sync({paths.folder}));
  metadata.staged_run.clear();
  return PublishMetadata(paths, metadata);
}

absl::Status RemoveUnpublishedDescriptions(FileSystem& files, const std::string& folder) {
  const std::string root = ParentPath(folder), prefix = folder + kGraphSuffix + "-tmp-";
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(root));
  for (const std::string& name : names) {
    const std::string path = JoinPath(root, name);
    if (absl::StartsWith(path, prefix)) TDB_RETURN_IF_ERROR(files.Remove(path));
  }
  return absl::OkStatus();
}

absl::Status RemoveTemporaries(FileSystem& files, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  for (const std::string& name : names) {
    if (IsRunName(name)) {
      if (IsStaged(name)) TDB_RETURN_IF_ERROR(EraseRun(files, folder, name));
    } else if (absl::StartsWith(name, absl::StrCat(kMetadataName, "-tmp-")) ||
               absl::StrContains(name, kSavedNote) || absl::StrContains(name, kOwnerNote)) {
      TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, name)));
    }
  }
  return files.is_object_store() ? absl::OkStatus() : RemoveUnpublishedDescriptions(files, folder);
}

// A writer that was about to start a file when its run was erased has made the folder again.
absl::StatusOr<bool> WasErased(const RunPaths& paths) {
  const std::string run = paths.run_path();
  TDB_ASSIGN_OR_RETURN(const bool begun, Exists(paths.files, JoinPath(run, Numbered(0) + kEnding)));
  if (begun) return false;
  TDB_ASSIGN_OR_RETURN(const bool present, Exists(paths.files, run));
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, paths.files.List(run));
  return !present || !names.empty();
}

absl::Status CheckRunIsOurs(const RunPaths& paths) {
  if (paths.files.is_object_store()) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const bool erased, WasErased(paths));
  if (erased) {
    if (IsStaged(paths.run)) EraseRun(paths.files, paths.folder, paths.run).IgnoreError();
    return SupersededError("its run was replaced");
  }
  const absl::StatusOr<std::string> owner =
      ReadFile(paths.files, paths.run_path() + kOwnerNote, 64);
  if (absl::IsNotFound(owner.status())) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(owner.status());
  return *owner == paths.restorer ? absl::OkStatus()
                                  : SupersededError("a restored writer has taken its run over");
}

}  // namespace

bool LegacyPolicy::Blocks(const std::optional<Metadata>& metadata) const {
  if (!metadata || mode_ == Mode::kWrite) return false;
  const int64_t age_seconds = (NowMicros() - metadata->created_micros) / 1'000'000;
  return metadata->finished || std::max<int64_t>(age_seconds, 0) < expiry_seconds_;
}

absl::StatusOr<Policy::Action> LegacyPolicy::Decide(FileSystem& files, const std::string& folder,
                                                    bool readable) const {
  if (readable) return Action::kRead;
  if (mode_ == Mode::kRead) {
    return absl::NotFoundError(absl::StrCat("There is no finished snapshot in ", folder,
                                            ". Write one with mode=\"auto\" or mode=\"write\"."));
  }
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> latest, ReadLatest(files, folder));
  return Blocks(latest) ? Action::kPassThrough : Action::kWrite;
}

absl::StatusOr<std::string> LegacyPolicy::ChooseRun(FileSystem& files,
                                                    const std::string& folder) const {
  if (!named_ || files.is_object_store()) return NewRunName();
  TDB_RETURN_IF_ERROR(files.CreateFolder(folder));
  TDB_ASSIGN_OR_RETURN(const auto lock, files.Lock(folder, LockMode::kExclusive));
  TDB_ASSIGN_OR_RETURN(const bool taken, Exists(files, JoinPath(folder, kNamedRun)));
  TDB_ASSIGN_OR_RETURN(const bool described, Exists(files, JoinPath(folder, kMetadataName)));
  if (taken || described || lock == nullptr) return absl::StrCat(kNamedRun, "-tmp-", UniqueName());
  TDB_RETURN_IF_ERROR(files.CreateFolder(JoinPath(folder, kNamedRun)));
  return kNamedRun;
}

absl::Status LegacyPolicy::Begin(const RunPaths& paths, Metadata& metadata) const {
  metadata.contents.shards = {0};
  TDB_ASSIGN_OR_RETURN(const auto lock, paths.files.Lock(paths.folder, LockMode::kExclusive));
  absl::StatusOr<std::optional<Metadata>> latest = ReadLatest(paths.files, paths.folder);
  if (absl::IsDataLoss(latest.status()) && !MayPass(latest.status())) {
    TDB_RETURN_IF_ERROR(paths.files.Remove(JoinPath(paths.folder, kMetadataName)));
    latest = std::optional<Metadata>();
  }
  TDB_RETURN_IF_ERROR(latest.status());
  if (Blocks(*latest)) return SupersededError("another writer has just begun it");
  if (*latest && (*latest)->finished) return absl::OkStatus();
  return PublishMetadata(paths, metadata);
}

absl::Status LegacyPolicy::CheckUnfinished(const RunPaths& paths) const {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(paths.files, paths.folder));
  if (!now || !now->finished || (mode_ == Mode::kWrite && !now->Keeps(paths.run))) {
    return absl::OkStatus();
  }
  // The winner has tidied up, but this writer may have been begun or saved since.
  RemoveNotes(paths.files, paths.folder, {paths.run}).IgnoreError();
  if (paths.files.is_object_store()) {
    paths.files.Remove(JoinPath(paths.folder, PendingName(paths.files))).IgnoreError();
  } else if (IsStaged(paths.run) && !now->Keeps(paths.run)) {
    EraseRun(paths.files, paths.folder, paths.run).IgnoreError();
  }
  return SupersededError("it is finished");
}

absl::Status LegacyPolicy::CheckStillWanted(const RunPaths& paths) const {
  // Waits for a commit that may be erasing this run.
  const auto lock = paths.files.Lock(paths.folder, LockMode::kShared);
  if (!absl::IsNotFound(lock.status())) TDB_RETURN_IF_ERROR(lock.status());
  TDB_RETURN_IF_ERROR(CheckUnfinished(paths));
  return CheckRunIsOurs(paths);
}

absl::Status LegacyPolicy::TakeOver(const RunPaths& paths, const Metadata& saved) const {
  TDB_ASSIGN_OR_RETURN(const auto lock, paths.files.Lock(paths.folder, LockMode::kExclusive));
  TDB_RETURN_IF_ERROR(CheckUnfinished(paths));
  if (paths.files.is_object_store()) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(
      Publish(paths.files, paths.run_path() + kOwnerNote, paths.restorer, /*replace=*/true));
  return RemoveStrayFiles(paths.files, paths.folder, {paths.run}, saved);
}

Layout LegacyPolicy::LayoutAt(const RunPaths& paths, const Metadata& metadata,
                              int64_t expected_rows) const {
  const bool marked = paths.files.is_object_store() && !paths.restorer.empty();
  const std::string ending = absl::StrCat(marked ? "-" + paths.restorer : "", kEnding);
  Layout layout;
  layout.segment_bytes = file_bytes_;
  // An earlier run's metadata may be long, and parsing it for every small file is quadratic.
  layout.namer = [this, paths, ending, checked = std::optional<FileStat>()](
                     int shard, int64_t segment) mutable -> absl::StatusOr<std::string> {
    const FileStat now =
        paths.files.Stat(JoinPath(paths.folder, kMetadataName)).value_or(FileStat());
    TDB_RETURN_IF_ERROR(std::exchange(checked, now) == now ? CheckRunIsOurs(paths)
                                                           : CheckStillWanted(paths));
    return Numbered(segment) + ending;
  };
  return layout;
}

absl::Status LegacyPolicy::Commit(const RunPaths& paths, Metadata metadata) const {
  TDB_ASSIGN_OR_RETURN(const auto lock, paths.files.Lock(paths.folder, LockMode::kExclusive));
  TDB_RETURN_IF_ERROR(CheckUnfinished(paths));
  TDB_RETURN_IF_ERROR(CheckRunIsOurs(paths));
  TDB_RETURN_IF_ERROR(Replace(paths, std::move(metadata)));
  return RemoveTemporaries(paths.files, paths.folder);
}

absl::Status LegacyPolicy::Replace(const RunPaths& paths, Metadata metadata) const {
  if (IsStaged(paths.run)) return Promote(paths, std::move(metadata));
  if (!named_ || mode_ != Mode::kWrite) return PublishMetadata(paths, metadata);
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> old, ReadMetadata(paths.files, paths.folder));
  TDB_RETURN_IF_ERROR(PublishMetadata(paths, metadata));
  const bool superseded = old && old->finished && IsRunName(old->runs[0]) && !old->Keeps(paths.run);
  return superseded ? EraseRun(paths.files, paths.folder, old->runs[0]) : absl::OkStatus();
}

}  // namespace tf_databuf
