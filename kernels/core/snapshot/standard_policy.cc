#include "kernels/core/snapshot/standard_policy.h"

#include <algorithm>

#include "kernels/core/crc32c.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

std::string ShardName(int shard) { return Numbered(shard) + ".shard"; }

// After the commit nothing may fail it, and what stays behind is harmless.
void Tidy(FileSystem& files, const std::string& folder, const Metadata& finished) {
  // In an object store a restored copy of a run's writer may be about to commit too, and its
  // metadata would then name the strays.
  if (!files.is_object_store()) {
    RemoveStrayFiles(files, folder, finished.runs, finished).IgnoreError();
  }
  RemoveNotes(files, folder, finished.runs).IgnoreError();
}

// Times in two units are both int64, and text and bytes are both strings.
absl::Status CheckSameMeanings(const Metadata& part, const Metadata& other) {
  const Json::Value &own = Member(part.labels, "meanings"),
                    &others = Member(other.labels, "meanings");
  for (const Column& column : part.schema.columns()) {
    const auto here = AsString(Member(own, column.name)),
               there = AsString(Member(others, column.name));
    if (!here || !there || here == there) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "Column \"", column.name, "\" holds ", *here, " in one part of a snapshot and ", *there,
        " in another. Give it one type. If a finished part is the wrong one, choose another key."));
  }
  return absl::OkStatus();
}

absl::Status CheckSameSpec(const Metadata& part, const Metadata& other) {
  if (part.schema.Matches(other.schema) && part.element_spec == other.element_spec) {
    return CheckSameMeanings(part, other);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The parts of a snapshot have different element specs: (", other.schema.ToString(), ") and (",
      part.schema.ToString(), "). If a finished part is the wrong one, choose another key."));
}

absl::Status AddPart(const Metadata& part, Metadata& whole) {
  TDB_RETURN_IF_ERROR(CheckSameSpec(part, whole));
  std::string digest;
  AppendBytes(part.contents.digest, &digest);
  Contents& contents = whole.contents;
  contents.former_digest = Crc32c(digest, contents.former_digest.value_or(0));
  contents.digest = JoinCrc32c(contents.digest, part.contents.digest, part.contents.bytes);
  contents.features.insert(part.contents.features.begin(), part.contents.features.end());
  UpdateJson(part.labels, /*replace=*/false, whole.labels);
  contents.rows += part.contents.rows;
  contents.bytes += part.contents.bytes;
  if (part.contents.shards.size() > contents.shards.size()) contents.shards = part.contents.shards;
  contents.segments.insert(contents.segments.end(), part.contents.segments.begin(),
                           part.contents.segments.end());
  whole.runs.push_back(part.runs[0]);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Policy::Action> StandardPolicy::Decide(FileSystem& files, const std::string& folder,
                                                      bool readable) const {
  return readable ? Action::kRead : Action::kWrite;
}

absl::StatusOr<std::string> StandardPolicy::ChooseRun(FileSystem& files,
                                                      const std::string& folder) const {
  // A dead run that cannot be removed, such as another user's, is no reason not to write.
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  for (const std::string& name : names) {
    // A saved run is not dead, and each finished part has one.
    if (std::binary_search(names.begin(), names.end(), name + kSavedNote)) continue;
    RemoveRunIf(files, folder, name, [](RunState state) {
      return state == RunState::kDead;
    }).IgnoreError();
  }
  return NewRunName();
}

absl::Status StandardPolicy::Begin(const RunPaths& paths, Metadata& metadata) const {
  for (int shard = 0; shard < num_shards_; ++shard) {
    metadata.contents.shards.push_back(shard);
    TDB_RETURN_IF_ERROR(paths.files.CreateFolder(JoinPath(paths.run_path(), ShardName(shard))));
  }
  return absl::OkStatus();
}

absl::Status StandardPolicy::TakeOver(const RunPaths& paths, const Metadata& saved) const {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(paths.files, paths.folder));
  return now && now->finished ? SupersededError("it is finished") : absl::OkStatus();
}

Layout StandardPolicy::LayoutAt(const RunPaths& paths, const Metadata& metadata,
                                int64_t expected_rows) const {
  Layout layout;
  layout.shard_per_row = num_shards_ == 0;
  const int64_t turns =
      layout.shard_per_row ? 1 : std::max<int64_t>(metadata.contents.shards.size(), 1);
  if (!layout.shard_per_row && expected_rows > 0) {
    layout.segment_rows = (expected_rows - 1) / turns + 1;
  }
  const std::string ending = paths.restorer.empty() ? "" : "-" + paths.restorer;
  layout.namer = [turns, ending](int shard, int64_t segment) {
    return absl::StrCat(ShardName(shard), "/", Numbered(segment / turns), ending, ".snapshot");
  };
  return layout;
}

absl::Status StandardPolicy::CheckStillWanted(const RunPaths& paths) const {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(paths.files, paths.folder));
  if (!now || !now->finished) return absl::OkStatus();
  // If it was a restored copy of this writer, the files of this one are strays in its run.
  if (now->Keeps(paths.run)) Tidy(paths.files, paths.folder, *now);
  return SupersededError("another writer finished it first");
}

absl::Status StandardPolicy::Commit(const RunPaths& paths, Metadata metadata) const {
  while (metadata.contents.rows == 0 && !metadata.contents.shards.empty()) {
    metadata.contents.shards.pop_back();
    TDB_RETURN_IF_ERROR(
        paths.files.Remove(JoinPath(paths.run_path(), ShardName(metadata.contents.shards.size()))));
  }
  TDB_RETURN_IF_ERROR(PublishFinished(paths.files, paths.folder, metadata, /*replace=*/false));
  Tidy(paths.files, paths.folder, metadata);
  return absl::OkStatus();
}

std::string PartPolicy::RecordName(int part) const {
  return absl::StrCat(kPartRecordPrefix, Numbered(part), "-of-", Numbered(num_parts_));
}

absl::StatusOr<Policy::Action> PartPolicy::Decide(FileSystem& files, const std::string& folder,
                                                  bool readable) const {
  if (readable) return Action::kRead;
  TDB_ASSIGN_OR_RETURN(const bool done, Exists(files, JoinPath(folder, part())));
  // The last writer may have died before it joined the parts.
  TDB_ASSIGN_OR_RETURN(const bool joined, JoinIfComplete(files, folder));
  return joined ? Action::kRead : done ? Action::kPassThrough : Action::kWrite;
}

absl::Status PartPolicy::CheckStillWanted(const RunPaths& paths) const {
  TDB_RETURN_IF_ERROR(StandardPolicy::CheckStillWanted(paths));
  TDB_ASSIGN_OR_RETURN(const bool done, Exists(paths.files, JoinPath(paths.folder, part())));
  return done ? SupersededError("another writer finished this part first") : absl::OkStatus();
}

absl::Status PartPolicy::Commit(const RunPaths& paths, Metadata metadata) const {
  // Once it is recorded, a part that does not fit could not be redone.
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, paths.files.List(paths.folder));
  for (int part = 0; part < num_parts_; ++part) {
    if (!std::binary_search(names.begin(), names.end(), RecordName(part))) continue;
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> other,
                         ReadMetadata(paths.files, paths.folder, RecordName(part)));
    if (other) TDB_RETURN_IF_ERROR(CheckSameSpec(metadata, *other));
    break;
  }
  TDB_RETURN_IF_ERROR(Publish(paths.files, paths.run_path() + kSavedNote, "\n", /*replace=*/true));
  const absl::Status recorded = Publish(paths.files, JoinPath(paths.folder, part()),
                                        FormatMetadata(metadata), /*replace=*/false);
  if (!absl::IsAlreadyExists(recorded)) TDB_RETURN_IF_ERROR(recorded);
  return JoinIfComplete(paths.files, paths.folder).status();
}

absl::StatusOr<bool> PartPolicy::JoinIfComplete(FileSystem& files,
                                                const std::string& folder) const {
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  bool complete = true;
  for (int part = 0; complete && part < num_parts_; ++part) {
    complete = std::binary_search(names.begin(), names.end(), RecordName(part));
  }
  Metadata whole;
  for (int part = 0; complete && part < num_parts_; ++part) {
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> record,
                         ReadMetadata(files, folder, RecordName(part)));
    complete = record.has_value();
    if (!complete) break;
    if (part == 0) {
      whole = {
          true, NowMicros(), {}, "", record->schema, record->element_spec, record->ingredients};
    }
    TDB_RETURN_IF_ERROR(AddPart(*record, whole));
  }
  if (!complete) {
    // The records are also gone once somebody else has joined them.
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(files, folder));
    return now && now->finished;
  }
  const absl::Status published = PublishFinished(files, folder, whole, /*replace=*/false);
  if (Means(Meaning::kSuperseded, published)) return true;
  TDB_RETURN_IF_ERROR(published);
  Tidy(files, folder, whole);
  for (int part = 0; part < num_parts_; ++part) {
    files.Remove(JoinPath(folder, RecordName(part))).IgnoreError();
  }
  return true;
}

}  // namespace tf_databuf
