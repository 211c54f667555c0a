#include "kernels/core/snapshot/policy.h"

#include <set>

#include "kernels/core/snapshot/legacy_policy.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "kernels/core/status.h"

namespace tf_databuf {

absl::StatusOr<std::unique_ptr<const Policy>> ParsePolicy(const Json::Value& json) {
  const auto integer = [&json](const char* name) {
    return AsInteger(Member(json, name)).value_or(-1);
  };
  const auto text = [&json](const char* name) { return AsString(Member(json, name)).value_or(""); };

  const int64_t shards = integer("shards"), part = integer("part"), parts = integer("parts");
  if (text("kind") == "standard" && shards >= 0 && shards <= kMaxShards && part >= 0 &&
      part < parts && parts <= kMaxParts) {
    if (parts == 1) return std::make_unique<StandardPolicy>(shards);
    if (shards > 0) return std::make_unique<PartPolicy>(shards, part, parts);
  }
  if (text("kind") == "legacy" && integer("file_bytes") > 0 && integer("expiry_seconds") >= 0) {
    using Mode = LegacyPolicy::Mode;
    for (const auto& [name, mode] :
         {std::pair{"auto", Mode::kAuto}, {"read", Mode::kRead}, {"write", Mode::kWrite}}) {
      if (text("mode") != name) continue;
      return std::make_unique<LegacyPolicy>(mode, Member(json, "named") == Json::Value(true),
                                            integer("file_bytes"), integer("expiry_seconds"));
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("Invalid snapshot policy ", FormatJson(json)));
}

absl::Status PublishFinished(FileSystem& files, const std::string& folder, const Metadata& metadata,
                             bool replace) {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<FolderLock> lock,
                       files.Lock(folder, LockMode::kExclusive));
  const absl::Status lost = absl::AbortedError("another writer finished it first");
  if (!replace) {
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> old, ReadMetadata(files, folder));
    if (old && old->finished) return lost;
    replace = old.has_value();
  }
  const absl::Status status =
      Publish(files, JoinPath(folder, kMetadataName), FormatMetadata(metadata), replace);
  return absl::IsAlreadyExists(status) ? lost : status;
}

absl::Status RemoveStrayFiles(FileSystem& files, const std::string& folder, const std::string& run,
                              const Metadata& metadata) {
  std::set<std::string> named;
  for (const Segment& segment : metadata.contents.segments) {
    for (const SegmentFile& file : segment.files) {
      if (segment.run == run) named.insert(file.name);
    }
  }
  return PruneRun(files, folder, run, [&](const std::string& name) { return named.count(name); });
}

}  // namespace tf_databuf
