#include "kernels/core/snapshot/draft.h"

#include <set>
#include <tuple>

#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr absl::string_view kPass = "writing pass of a snapshot";

// Some mounted buckets cannot rename, which a commit would find out only after the whole pass.
absl::Status CheckRenames(const Site& site) {
  if (site.files.is_object_store()) return absl::OkStatus();
  // They begin like a note, and so go with the run if this process dies.
  const std::string from = site.run_path() + kOwnerNote + "-trial", to = from + "-renamed";
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, site.files.Create(from));
  TDB_RETURN_IF_ERROR(file->Close());
  const absl::Status renamed = site.files.Rename(from, to, /*replace=*/true);
  if (absl::IsUnimplemented(renamed) || absl::IsPermissionDenied(renamed)) {
    return absl::Status(
        renamed.code(),
        absl::StrCat("Snapshot ", site.folder, " needs a folder in which files can be renamed (",
                     renamed.message(), "). Write it on a disk and copy it, or name the bucket by ",
                     "its URL instead of a mount."));
  }
  // Another writer's commit removes all notes.
  return renamed.ok() || absl::IsNotFound(renamed) ? site.files.Remove(to) : renamed;
}

absl::Status MoveSegments(const Site& from, const Site& to, std::vector<Segment>& segments) {
  std::set<std::string> changed = {to.run_path(), to.folder, ParentPath(to.folder)};
  for (Segment& segment : segments) {
    segment.run = to.run;
    for (const SegmentFile& file : segment.files) {
      const std::string path = JoinPath(to.run_path(), file.name);
      if (changed.insert(ParentPath(path)).second) {
        TDB_RETURN_IF_ERROR(to.files.CreateFolder(ParentPath(path)));
      }
      TDB_RETURN_IF_ERROR(
          to.files.Rename(JoinPath(from.run_path(), file.name), path, /*replace=*/true));
    }
  }
  return to.files.Sync(std::vector<std::string>(changed.begin(), changed.end()));
}

void Abandon(const Site& site) {
  EraseRun(site.files, site.folder, site.run).IgnoreError();
  site.files.Remove(site.folder).IgnoreError();
}

}  // namespace

Draft::Draft(const DraftOptions& options, Site site, Metadata metadata)
    : options_(options), site_(std::move(site)), metadata_(std::move(metadata)) {}

absl::StatusOr<std::unique_ptr<Draft>> Draft::Begin(const DraftOptions& options,
                                                    Metadata description) {
  TDB_ASSIGN_OR_RETURN(const std::string run,
                       options.policy.ChooseRun(options.files, options.folder));
  description.created_micros = NowMicros();
  description.runs = {run};
  std::unique_ptr<Draft> draft(
      new Draft(options, {options.files, options.folder, run}, std::move(description)));
  TDB_ASSIGN_OR_RETURN(draft->lock_, ClaimRun(options.files, options.folder, run));
  TDB_RETURN_IF_ERROR(CheckRenames(draft->site_));
  const absl::Status begun = options.policy.Begin(draft->site_, draft->metadata_);
  if (absl::IsAlreadyExists(begun)) return SupersededError("another writer has just begun it");
  TDB_RETURN_IF_ERROR(begun);
  draft->StartWriter();
  if (options.policy.shows_pending_runs()) {
    draft->keep_run_ = true;
    TDB_RETURN_IF_ERROR(draft->writer_->Touch());
  }
  return draft;
}

absl::StatusOr<std::unique_ptr<Draft>> Draft::Resume(const DraftOptions& options,
                                                     absl::string_view state) {
  constexpr absl::string_view kWhat = "The saved state of a snapshot's writer";
  TDB_ASSIGN_OR_RETURN(Metadata saved, ParseMetadata(state, kWhat));
  if (!IsRunName(saved.runs[0])) return absl::DataLossError(absl::StrCat(kWhat, " names no run"));
  const Site site{options.files, options.folder, saved.runs[0], UniqueName()};
  std::unique_ptr<Draft> draft(new Draft(options, site, std::move(saved)));
  draft->keep_run_ = true;

  absl::StatusOr<std::unique_ptr<FolderLock>> lock =
      options.files.Lock(site.run_path(), LockMode::kShared);
  if (absl::IsNotFound(lock.status())) return SupersededError("its saved run is gone");
  TDB_ASSIGN_OR_RETURN(draft->lock_, std::move(lock));
  const absl::Status intact = draft->CheckFiles();
  if (absl::IsDataLoss(intact) && !MayPass(intact)) {
    return SupersededError("files of its saved run are gone or changed");
  }
  TDB_RETURN_IF_ERROR(intact);
  TDB_RETURN_IF_ERROR(options.policy.TakeOver(site, draft->metadata_));
  draft->StartWriter();
  return draft;
}

Draft::~Draft() {
  if (!owner_.IsThisOne()) {
    std::ignore = writer_.release();  // It would wait for the parent's threads.
    return;
  }
  writer_.reset();
  if (!keep_run_) Abandon(site_);
}

void Draft::StartWriter() {
  writer_ = std::make_unique<Writer>(
      site_.files, options_.executor, site_.folder, site_.run, metadata_.schema, options_.encoding,
      options_.policy.LayoutAt(site_, metadata_, options_.expected_rows), metadata_.contents);
}

absl::Status Draft::Append(const Batch& batch, int64_t shard_value) {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  return Explain(writer_->Append(batch, shard_value));
}

absl::StatusOr<std::string> Draft::Save() {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  TDB_RETURN_IF_ERROR(Amend());
  TDB_RETURN_IF_ERROR(Flush());
  if (!noted_as_saved_) {
    TDB_RETURN_IF_ERROR(
        Publish(site_.files, site_.run_path() + kSavedNote, "\n", /*replace=*/true));
  }
  keep_run_ = noted_as_saved_ = true;
  return FormatMetadata(metadata_);
}

absl::Status Draft::Commit() {
  TDB_RETURN_IF_ERROR(Flush());
  MergeSmallSegments();
  return Finish();
}

// The rows are complete without it, so a disk that has no room for the copies fails no commit.
void Draft::MergeSmallSegments() {
  // Only materialize leaves this note. An iterator's checkpoint knows by the names of its segments
  // whether the finished snapshot continues it, so those have to stay.
  if (!Exists(site_.files, site_.run_path() + kProgressNote).value_or(false)) return;
  if (!options_.policy.RemovesStrays(site_) || !options_.policy.CheckStillWanted(site_).ok()) return;
  absl::StatusOr<std::vector<Segment>> merged =
      writer_->Merged(site_.files, site_.folder, metadata_.schema);
  Contents& contents = metadata_.contents;
  if (!merged.ok() || merged->size() == contents.segments.size()) return;
  contents.segments = *std::move(merged);
  contents.features.insert(kPagesFeature);  // The old segments may all have been of version 1.
}

absl::Status Draft::CommitIn(const std::string& folder) {
  TDB_RETURN_IF_ERROR(Flush());
  TDB_ASSIGN_OR_RETURN(const std::string run, options_.policy.ChooseRun(site_.files, folder));
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<FolderLock> lock, ClaimRun(site_.files, folder, run));
  const Site from = site_;
  site_.folder = folder;
  site_.run = metadata_.runs[0] = run;
  lock_.swap(lock);
  const absl::Status moved = MoveSegments(from, site_, metadata_.contents.segments);
  Abandon(from);
  TDB_RETURN_IF_ERROR(Explain(moved));
  return Finish();
}

absl::Status Draft::Flush() {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  absl::StatusOr<Contents> contents = writer_->Flush();
  if (!contents.ok()) return Explain(contents.status());
  metadata_.contents = *std::move(contents);
  return absl::OkStatus();
}

absl::Status Draft::Finish() {
  metadata_.finished = true;
  metadata_.created_micros = NowMicros();
  // A commit that reports an error may have happened all the same.
  keep_run_ = true;
  TDB_RETURN_IF_ERROR(options_.policy.CheckStillWanted(site_));
  TDB_RETURN_IF_ERROR(Explain(CheckFiles()));
  return options_.policy.Commit(site_, metadata_);
}

absl::Status Draft::CheckFiles() const {
  const std::vector<Segment>& segments = metadata_.contents.segments;
  return ParallelFor(options_.executor, segments.size(), segments.size(), [&](int64_t i) {
    const auto reader =
        SegmentReader::Open(site_.files, site_.folder, metadata_.schema, segments[i]);
    return reader.ok() ? (*reader)->CheckSizes() : reader.status();
  });
}

// A writer that has been superseded may find its files removed, which is no fault.
absl::Status Draft::Explain(const absl::Status& status) const {
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  const absl::Status wanted = options_.policy.CheckStillWanted(site_);
  return Means(Meaning::kSuperseded, wanted) ? wanted : status;
}

}  // namespace tf_databuf
