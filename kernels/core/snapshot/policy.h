// The rules that differ between the ways of writing a snapshot. All of them share the writer, the
// reader and the format.

#ifndef KERNELS_CORE_SNAPSHOT_POLICY_H_
#define KERNELS_CORE_SNAPSHOT_POLICY_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/writer.h"

namespace tf_databuf {

// Where one writer works.
struct RunPaths {
  FileSystem& files;
  std::string folder;
  std::string run;
  std::string restorer;  // A unique name if the writer was restored from a checkpoint.

  std::string run_path() const { return JoinPath(folder, run); }
};

// Immutable. An error that means kSuperseded, from any method, tells the writer to stop:
// the snapshot is somebody else's to finish.
class Policy {
 public:
  enum class Action { kRead, kWrite, kPassThrough };

  virtual ~Policy() = default;

  // If so, Decide() is not asked, and what is stored does not matter.
  virtual bool always_writes() const { return false; }

  // `readable` says whether the snapshot is finished.
  virtual absl::StatusOr<Action> Decide(FileSystem& files, const std::string& folder,
                                        bool readable) const = 0;

  virtual absl::StatusOr<std::string> ChooseRun(FileSystem& files,
                                                const std::string& folder) const = 0;

  // Prepares a run that has just been claimed, and gives `metadata` its shards.
  virtual absl::Status Begin(const RunPaths& paths, Metadata& metadata) const = 0;

  // Prepares a run that a restored writer has claimed, and whose saved files are intact.
  virtual absl::Status TakeOver(const RunPaths& paths, const Metadata& saved) const = 0;

  // `expected_rows` is negative if it is unknown.
  virtual Layout LayoutAt(const RunPaths& paths, const Metadata& metadata,
                          int64_t expected_rows) const = 0;

  virtual absl::Status CheckStillWanted(const RunPaths& paths) const = 0;

  // Publishes `metadata`, whose files are durable and intact.
  virtual absl::Status Commit(const RunPaths& paths, Metadata metadata) const = 0;

  // Whether the data files that the finished metadata does not name are removed.
  virtual bool removes_strays(const FileSystem& files) const { return false; }

  // Whether a run is to be seen from its first row on, and also after its writer has given up.
  virtual bool shows_pending_runs() const { return false; }

  // Tells apart writers that write different rows under one key.
  virtual std::string part() const { return ""; }
};

// Makes `metadata` the finished snapshot of `folder`. Without `replace`, one that is already
// finished stays, and the result means kSuperseded.
absl::Status PublishFinished(FileSystem& files, const std::string& folder, const Metadata& metadata,
                             bool replace);

// Removes the data files in `runs` that `metadata` does not name.
absl::Status RemoveStrayFiles(FileSystem& files, const std::string& folder,
                              absl::Span<const std::string> runs, const Metadata& metadata);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_POLICY_H_
