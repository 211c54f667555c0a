#include "kernels/core/snapshot/legacy_policy.h"

#include "absl/strings/match.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Gives a staged run its final name. The metadata resolves to whole files at every moment, since it
// means the staged folder for as long as that exists.
absl::Status Promote(FileSystem& files, const std::string& folder, Metadata metadata) {
  const std::string staged = std::exchange(metadata.staged_run, "");
  // Renaming a folder in an object store is a slow copy, and not atomic.
  if (staged.empty() || files.is_object_store()) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const bool unmoved, Exists(files, JoinPath(folder, staged)));
  if (!unmoved) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(EraseRun(files, folder, kNamedRun));
  TDB_RETURN_IF_ERROR(
      files.Rename(JoinPath(folder, staged), JoinPath(folder, kNamedRun), /*replace=*/true));
  TDB_RETURN_IF_ERROR(files.Sync({folder}));
  for (Segment& segment : metadata.contents.segments) segment.run = kNamedRun;
  return PublishFinished(files, folder, metadata, /*replace=*/true);
}

absl::Status RemoveTemporaries(FileSystem& files, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(files, folder));
  const std::string unpublished = absl::StrCat(kMetadataName, "-tmp-");
  for (const std::string& name : names) {
    if (absl::StartsWith(name, unpublished))
      TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, name)));
    if (!IsRunName(name)) continue;
    const bool abandoned = absl::StrContains(name, "-tmp-") && now && !now->Keeps(name);
    TDB_RETURN_IF_ERROR((abandoned ? EraseRun : RemoveNotes)(files, folder, name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Policy::Action> LegacyPolicy::Decide(FileSystem& files, const std::string& folder,
                                                    bool readable) const {
  if (readable) return Action::kRead;
  if (mode_ == Mode::kRead) {
    return absl::NotFoundError(absl::StrCat("There is no finished snapshot in ", folder,
                                            ". Write one with mode=\"auto\" or mode=\"write\"."));
  }
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> pending, ReadMetadata(files, folder));
  if (!pending) return Action::kWrite;
  const bool young = (NowMicros() - pending->created_micros) / 1'000'000 < expiry_seconds_;
  return young || pending->finished ? Action::kPassThrough : Action::kWrite;
}

absl::StatusOr<std::string> LegacyPolicy::ChooseRun(FileSystem& files,
                                                    const std::string& folder) const {
  if (!named_) return NewRunName();
  TDB_ASSIGN_OR_RETURN(const bool taken, Exists(files, JoinPath(folder, kNamedRun)));
  TDB_ASSIGN_OR_RETURN(const bool described, Exists(files, JoinPath(folder, kMetadataName)));
  return taken || described ? absl::StrCat(kNamedRun, "-tmp-", UniqueName()) : kNamedRun;
}

absl::Status LegacyPolicy::Begin(const Site& site, Metadata& metadata) const {
  metadata.contents.shards = {0};
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<FolderLock> lock,
                       site.files.Lock(site.folder, LockMode::kExclusive));
  const absl::StatusOr<std::optional<Metadata>> old = ReadMetadata(site.files, site.folder);
  if (!absl::IsDataLoss(old.status())) TDB_RETURN_IF_ERROR(old.status());
  if (old.ok() && *old && (*old)->finished) return absl::OkStatus();
  return Publish(site.files, JoinPath(site.folder, kMetadataName), FormatMetadata(metadata),
                 /*replace=*/!old.ok() || old->has_value());
}

absl::Status LegacyPolicy::CheckUnfinished(const Site& site) const {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(site.files, site.folder));
  if (now && now->finished && (mode_ != Mode::kWrite || now->Keeps(site.run))) {
    return absl::AbortedError("it is finished");
  }
  if (site.files.is_object_store()) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const bool present, Exists(site.files, site.run_path()));
  return present ? absl::OkStatus() : absl::AbortedError("its run was replaced");
}

absl::Status LegacyPolicy::TakeOver(const Site& site, const Metadata& saved) const {
  TDB_RETURN_IF_ERROR(CheckUnfinished(site));
  TDB_RETURN_IF_ERROR(
      Publish(site.files, site.run_path() + kOwnerNote, site.restorer, /*replace=*/true));
  return RemoveStrayFiles(site.files, site.folder, site.run, saved);
}

Layout LegacyPolicy::LayoutAt(const Site& site, const Metadata& metadata,
                              int64_t expected_rows) const {
  Layout layout;
  layout.segment_bytes = file_bytes_;
  layout.namer = [this, site](int shard, int64_t segment) -> absl::StatusOr<std::string> {
    TDB_RETURN_IF_ERROR(CheckStillWanted(site));
    return Numbered(segment) + ".snapshot";
  };
  return layout;
}

absl::Status LegacyPolicy::CheckStillWanted(const Site& site) const {
  TDB_RETURN_IF_ERROR(CheckUnfinished(site));
  const absl::StatusOr<std::string> owner = ReadFile(site.files, site.run_path() + kOwnerNote, 64);
  if (absl::IsNotFound(owner.status())) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(owner.status());
  return *owner == site.restorer ? absl::OkStatus()
                                 : absl::AbortedError("a restored writer has taken its run over");
}

absl::Status LegacyPolicy::Commit(const Site& site, Metadata metadata) const {
  if (named_ && site.run != kNamedRun) {
    metadata.staged_run = site.run;
    metadata.runs = {kNamedRun};
    for (Segment& segment : metadata.contents.segments) segment.run = kNamedRun;
  }
  TDB_RETURN_IF_ERROR(PublishFinished(site.files, site.folder, metadata, mode_ == Mode::kWrite));
  if (site.files.is_object_store() && !metadata.staged_run.empty()) {
    TDB_RETURN_IF_ERROR(EraseRun(site.files, site.folder, kNamedRun));
  }
  TDB_RETURN_IF_ERROR(Promote(site.files, site.folder, std::move(metadata)));
  return RemoveTemporaries(site.files, site.folder);
}

}  // namespace tf_databuf
