#include "kernels/core/snapshot/unfinished_snapshot.h"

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
absl::Status CheckRenames(const RunPaths& paths) {
  if (paths.files.is_object_store()) return absl::OkStatus();
  // They begin like a note, and so go with the run if this process dies.
  const std::string from = paths.run_path() + kOwnerNote + "-trial", to = from + "-renamed";
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, paths.files.Create(from));
  TDB_RETURN_IF_ERROR(file->Close());
  const absl::Status renamed = paths.files.Rename(from, to, /*replace=*/true);
  if (absl::IsUnimplemented(renamed) || absl::IsPermissionDenied(renamed)) {
    return absl::Status(
        renamed.code(),
        absl::StrCat("Snapshot ", paths.folder, " needs a folder in which files can be renamed (",
                     renamed.message(), "). Write it on a disk and copy it, or name the bucket by ",
                     "its URL instead of a mount."));
  }
  // Another writer's commit removes all notes.
  return renamed.ok() || absl::IsNotFound(renamed) ? paths.files.Remove(to) : renamed;
}

absl::Status MoveSegments(const RunPaths& from, const RunPaths& to,
                          std::vector<Segment>& segments) {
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

void Abandon(const RunPaths& paths) {
  EraseRun(paths.files, paths.folder, paths.run).IgnoreError();
  paths.files.Remove(paths.folder).IgnoreError();
}

}  // namespace

UnfinishedSnapshot::UnfinishedSnapshot(const WritingOptions& options, RunPaths paths,
                                       Metadata metadata)
    : options_(options), paths_(std::move(paths)), metadata_(std::move(metadata)) {}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> UnfinishedSnapshot::Begin(
    const WritingOptions& options, Metadata description) {
  TDB_ASSIGN_OR_RETURN(const std::string run,
                       options.policy.ChooseRun(options.files, options.folder));
  description.created_micros = NowMicros();
  description.runs = {run};
  std::unique_ptr<UnfinishedSnapshot> unfinished(new UnfinishedSnapshot(
      options, {options.files, options.folder, run}, std::move(description)));
  TDB_ASSIGN_OR_RETURN(unfinished->lock_, ClaimRun(options.files, options.folder, run));
  TDB_RETURN_IF_ERROR(CheckRenames(unfinished->paths_));
  const absl::Status begun = options.policy.Begin(unfinished->paths_, unfinished->metadata_);
  if (absl::IsAlreadyExists(begun)) return SupersededError("another writer has just begun it");
  TDB_RETURN_IF_ERROR(begun);
  unfinished->StartWriter();
  if (options.policy.shows_pending_runs()) {
    unfinished->keep_run_ = true;
    TDB_RETURN_IF_ERROR(unfinished->writer_->Touch());
  }
  return unfinished;
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> UnfinishedSnapshot::Resume(
    const WritingOptions& options, absl::string_view state) {
  constexpr absl::string_view kWhat = "The saved state of a snapshot's writer";
  TDB_ASSIGN_OR_RETURN(Metadata saved, ParseMetadata(state, kWhat));
  if (!IsRunName(saved.runs[0])) return absl::DataLossError(absl::StrCat(kWhat, " names no run"));
  const RunPaths paths{options.files, options.folder, saved.runs[0], UniqueName()};
  std::unique_ptr<UnfinishedSnapshot> unfinished(
      new UnfinishedSnapshot(options, paths, std::move(saved)));
  unfinished->keep_run_ = true;

  absl::StatusOr<std::unique_ptr<FolderLock>> lock =
      options.files.Lock(paths.run_path(), LockMode::kShared);
  if (absl::IsNotFound(lock.status())) return SupersededError("its saved run is gone");
  TDB_ASSIGN_OR_RETURN(unfinished->lock_, std::move(lock));
  const absl::Status intact = unfinished->CheckFiles();
  if (absl::IsDataLoss(intact) && !MayPass(intact)) {
    return SupersededError("files of its saved run are gone or changed");
  }
  TDB_RETURN_IF_ERROR(intact);
  TDB_RETURN_IF_ERROR(options.policy.TakeOver(paths, unfinished->metadata_));
  unfinished->StartWriter();
  return unfinished;
}

UnfinishedSnapshot::~UnfinishedSnapshot() {
  if (!owner_.IsThisOne()) {
    std::ignore = writer_.release();  // It would wait for the parent's threads.
    return;
  }
  writer_.reset();
  if (!keep_run_) Abandon(paths_);
}

void UnfinishedSnapshot::StartWriter() {
  writer_ = std::make_unique<Writer>(
      paths_.files, options_.executor, paths_.folder, paths_.run, metadata_.schema,
      options_.encoding, options_.policy.LayoutAt(paths_, metadata_, options_.expected_rows),
      metadata_.contents);
}

absl::Status UnfinishedSnapshot::Append(const Batch& batch, int64_t shard_value) {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  return Explain(writer_->Append(batch, shard_value));
}

absl::StatusOr<std::string> UnfinishedSnapshot::Save() {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  TDB_RETURN_IF_ERROR(Amend());
  TDB_RETURN_IF_ERROR(Flush());
  if (!noted_as_saved_) {
    TDB_RETURN_IF_ERROR(
        Publish(paths_.files, paths_.run_path() + kSavedNote, "\n", /*replace=*/true));
  }
  keep_run_ = noted_as_saved_ = true;
  return FormatMetadata(metadata_);
}

absl::Status UnfinishedSnapshot::Commit() {
  TDB_RETURN_IF_ERROR(Flush());
  if (options_.policy.removes_strays(paths_.files)) MergeSmallSegments();
  return Finish();
}

// The rows are complete without it, so a disk that has no room for the copies fails no commit.
void UnfinishedSnapshot::MergeSmallSegments() {
  // Only materialize leaves this note. An iterator's checkpoint knows by the names of its segments
  // whether the finished snapshot continues it, so those have to stay.
  if (!Exists(paths_.files, paths_.run_path() + kProgressNote).value_or(false)) return;
  if (!options_.policy.CheckStillWanted(paths_).ok()) return;
  absl::StatusOr<std::vector<Segment>> merged =
      writer_->Merged(paths_.files, paths_.folder, metadata_.schema);
  Contents& contents = metadata_.contents;
  if (!merged.ok() || merged->size() == contents.segments.size()) return;
  contents.segments = *std::move(merged);
  contents.features.insert(kPagesFeature);  // The old segments may all have been of version 1.
}

absl::Status UnfinishedSnapshot::CommitIn(const std::string& folder) {
  TDB_RETURN_IF_ERROR(Flush());
  TDB_ASSIGN_OR_RETURN(const std::string run, options_.policy.ChooseRun(paths_.files, folder));
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<FolderLock> lock, ClaimRun(paths_.files, folder, run));
  const RunPaths from = paths_;
  paths_.folder = folder;
  paths_.run = metadata_.runs[0] = run;
  lock_.swap(lock);
  const absl::Status moved = MoveSegments(from, paths_, metadata_.contents.segments);
  Abandon(from);
  TDB_RETURN_IF_ERROR(Explain(moved));
  return Finish();
}

absl::Status UnfinishedSnapshot::Flush() {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange(kPass));
  absl::StatusOr<Contents> contents = writer_->Flush();
  if (!contents.ok()) return Explain(contents.status());
  metadata_.contents = *std::move(contents);
  return absl::OkStatus();
}

absl::Status UnfinishedSnapshot::Finish() {
  metadata_.finished = true;
  metadata_.created_micros = NowMicros();
  // A commit that reports an error may have happened all the same.
  keep_run_ = true;
  TDB_RETURN_IF_ERROR(options_.policy.CheckStillWanted(paths_));
  TDB_RETURN_IF_ERROR(Explain(CheckFiles()));
  return options_.policy.Commit(paths_, metadata_);
}

absl::Status UnfinishedSnapshot::CheckFiles() const {
  const std::vector<Segment>& segments = metadata_.contents.segments;
  return ParallelFor(options_.executor, segments.size(), segments.size(), [&](int64_t i) {
    const auto reader =
        SegmentReader::Open(paths_.files, paths_.folder, metadata_.schema, segments[i]);
    return reader.ok() ? (*reader)->CheckSizes() : reader.status();
  });
}

// A writer that has been superseded may find its files removed, which is no fault.
absl::Status UnfinishedSnapshot::Explain(const absl::Status& status) const {
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  const absl::Status wanted = options_.policy.CheckStillWanted(paths_);
  return Means(Meaning::kSuperseded, wanted) ? wanted : status;
}

}  // namespace tf_databuf
