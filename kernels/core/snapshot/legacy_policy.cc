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

absl::Status PublishMetadata(const Site& site, const Metadata& metadata) {
  const std::string name = metadata.finished ? kMetadataName : PendingName(site.files);
  return Publish(site.files, JoinPath(site.folder, name), FormatMetadata(metadata),
                 /*replace=*/true);
}

bool IsStaged(absl::string_view run) { return absl::StrContains(run, "-tmp-"); }

// Commits a staged run and gives it its final name. The metadata resolves to whole files at every
// moment, since it means the staged folder for as long as that exists.
absl::Status Promote(const Site& site, Metadata metadata) {
  metadata.staged_run = site.run;
  metadata.runs = {kNamedRun};
  for (Segment& segment : metadata.contents.segments) segment.run = kNamedRun;
  TDB_RETURN_IF_ERROR(PublishMetadata(site, metadata));
  TDB_RETURN_IF_ERROR(EraseRun(site.files, site.folder, kNamedRun));
  TDB_RETURN_IF_ERROR(
      site.files.Rename(site.run_path(), JoinPath(site.folder, kNamedRun), /*replace=*/true));
  TDB_RETURN_IF_ERROR(site.files.Sync({site.folder}));
  metadata.staged_run.clear();
  return PublishMetadata(site, metadata);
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
absl::StatusOr<bool> WasErased(const Site& site) {
  const std::string run = site.run_path();
  TDB_ASSIGN_OR_RETURN(const bool begun, Exists(site.files, JoinPath(run, Numbered(0) + kEnding)));
  if (begun) return false;
  TDB_ASSIGN_OR_RETURN(const bool present, Exists(site.files, run));
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, site.files.List(run));
  return !present || !names.empty();
}

absl::Status CheckRunIsOurs(const Site& site) {
  if (site.files.is_object_store()) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const bool erased, WasErased(site));
  if (erased) {
    if (IsStaged(site.run)) EraseRun(site.files, site.folder, site.run).IgnoreError();
    return SupersededError("its run was replaced");
  }
  const absl::StatusOr<std::string> owner = ReadFile(site.files, site.run_path() + kOwnerNote, 64);
  if (absl::IsNotFound(owner.status())) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(owner.status());
  return *owner == site.restorer ? absl::OkStatus()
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

absl::Status LegacyPolicy::Begin(const Site& site, Metadata& metadata) const {
  metadata.contents.shards = {0};
  TDB_ASSIGN_OR_RETURN(const auto lock, site.files.Lock(site.folder, LockMode::kExclusive));
  absl::StatusOr<std::optional<Metadata>> latest = ReadLatest(site.files, site.folder);
  if (absl::IsDataLoss(latest.status()) && !MayPass(latest.status())) {
    TDB_RETURN_IF_ERROR(site.files.Remove(JoinPath(site.folder, kMetadataName)));
    latest = std::optional<Metadata>();
  }
  TDB_RETURN_IF_ERROR(latest.status());
  if (Blocks(*latest)) return SupersededError("another writer has just begun it");
  if (*latest && (*latest)->finished) return absl::OkStatus();
  return PublishMetadata(site, metadata);
}

absl::Status LegacyPolicy::CheckUnfinished(const Site& site) const {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(site.files, site.folder));
  if (!now || !now->finished || (mode_ == Mode::kWrite && !now->Keeps(site.run))) {
    return absl::OkStatus();
  }
  // The winner has tidied up, but this writer may have been begun or saved since.
  RemoveNotes(site.files, site.folder, {site.run}).IgnoreError();
  if (site.files.is_object_store()) {
    site.files.Remove(JoinPath(site.folder, PendingName(site.files))).IgnoreError();
  } else if (IsStaged(site.run) && !now->Keeps(site.run)) {
    EraseRun(site.files, site.folder, site.run).IgnoreError();
  }
  return SupersededError("it is finished");
}

absl::Status LegacyPolicy::CheckStillWanted(const Site& site) const {
  // Waits for a commit that may be erasing this run.
  const auto lock = site.files.Lock(site.folder, LockMode::kShared);
  if (!absl::IsNotFound(lock.status())) TDB_RETURN_IF_ERROR(lock.status());
  TDB_RETURN_IF_ERROR(CheckUnfinished(site));
  return CheckRunIsOurs(site);
}

absl::Status LegacyPolicy::TakeOver(const Site& site, const Metadata& saved) const {
  TDB_ASSIGN_OR_RETURN(const auto lock, site.files.Lock(site.folder, LockMode::kExclusive));
  TDB_RETURN_IF_ERROR(CheckUnfinished(site));
  if (site.files.is_object_store()) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(
      Publish(site.files, site.run_path() + kOwnerNote, site.restorer, /*replace=*/true));
  return RemoveStrayFiles(site.files, site.folder, {site.run}, saved);
}

Layout LegacyPolicy::LayoutAt(const Site& site, const Metadata& metadata,
                              int64_t expected_rows) const {
  const bool marked = site.files.is_object_store() && !site.restorer.empty();
  const std::string ending = absl::StrCat(marked ? "-" + site.restorer : "", kEnding);
  Layout layout;
  layout.segment_bytes = file_bytes_;
  // An earlier run's metadata may be long, and parsing it for every small file is quadratic.
  layout.namer = [this, site, ending, checked = std::optional<FileStat>()](
                     int shard, int64_t segment) mutable -> absl::StatusOr<std::string> {
    const FileStat now = site.files.Stat(JoinPath(site.folder, kMetadataName)).value_or(FileStat());
    TDB_RETURN_IF_ERROR(std::exchange(checked, now) == now ? CheckRunIsOurs(site)
                                                           : CheckStillWanted(site));
    return Numbered(segment) + ending;
  };
  return layout;
}

absl::Status LegacyPolicy::Commit(const Site& site, Metadata metadata) const {
  TDB_ASSIGN_OR_RETURN(const auto lock, site.files.Lock(site.folder, LockMode::kExclusive));
  TDB_RETURN_IF_ERROR(CheckUnfinished(site));
  TDB_RETURN_IF_ERROR(CheckRunIsOurs(site));
  TDB_RETURN_IF_ERROR(Replace(site, std::move(metadata)));
  return RemoveTemporaries(site.files, site.folder);
}

absl::Status LegacyPolicy::Replace(const Site& site, Metadata metadata) const {
  if (IsStaged(site.run)) return Promote(site, std::move(metadata));
  if (!named_ || mode_ != Mode::kWrite) return PublishMetadata(site, metadata);
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> old, ReadMetadata(site.files, site.folder));
  TDB_RETURN_IF_ERROR(PublishMetadata(site, metadata));
  const bool superseded = old && old->finished && IsRunName(old->runs[0]) && !old->Keeps(site.run);
  return superseded ? EraseRun(site.files, site.folder, old->runs[0]) : absl::OkStatus();
}

}  // namespace tf_databuf
