#include "kernels/core/snapshot/policy.h"

#include <set>

#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"

namespace tf_databuf {

absl::Status PublishFinished(FileSystem& files, const std::string& folder, const Metadata& metadata,
                             bool replace) {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<FolderLock> lock,
                       files.Lock(folder, LockMode::kExclusive));
  const absl::Status lost = SupersededError("another writer finished it first");
  if (!replace) {
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> old, ReadMetadata(files, folder));
    if (old && old->finished) return lost;
    replace = old.has_value();
  }
  const absl::Status status =
      Publish(files, JoinPath(folder, kMetadataName), FormatMetadata(metadata), replace);
  return absl::IsAlreadyExists(status) ? lost : status;
}

absl::Status RemoveStrayFiles(FileSystem& files, const std::string& folder,
                              absl::Span<const std::string> runs, const Metadata& metadata) {
  std::set<std::string> named;
  for (const Segment& segment : metadata.contents.segments) {
    for (const SegmentFile& file : segment.files) named.insert(JoinPath(segment.run, file.name));
  }
  absl::Status status;
  for (const std::string& run : runs) {
    const auto is_named = [&](const std::string& name) { return named.count(JoinPath(run, name)); };
    status.Update(PruneRun(files, folder, run, is_named));
  }
  return status;
}

}  // namespace tf_databuf
