// The run folders beside a snapshot's metadata: who owns each, and when one may be removed.
//
// A writer holds a shared lock on its run for as long as it lives. Where folders cannot be locked,
// a run counts as live until nothing in it has changed for a day.

#ifndef KERNELS_CORE_SNAPSHOT_RUNS_H_
#define KERNELS_CORE_SNAPSHOT_RUNS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"

namespace tf_databuf {

inline constexpr char kNamedRun[] = "custom";

// Notes about a run stand beside it, under its name and one of these endings.
inline constexpr char kSavedNote[] = "-tmp-saved";        // A checkpoint may refer to it.
inline constexpr char kProgressNote[] = "-tmp-progress";  // materialize can continue it.
inline constexpr char kOwnerNote[] = "-tmp-owner";        // The last writer to restore it.

// In a snapshot's folder, the record of a finished part. Beside it, the pipeline in words.
inline constexpr char kPartRecordPrefix[] = "part-tmp-";
inline constexpr char kGraphSuffix[] = "-graph.pbtxt";

enum class RunState {
  kFinished,  // The metadata names it.
  kLive,      // A writer has it.
  kSaved,     // Its writer is gone, but a checkpoint or a finished part may need it.
  kLost,      // Another run finished the snapshot.
  kDead,      // Its writer is gone, and nothing can continue it.
};

struct RunInfo {
  std::string name;
  RunState state = RunState::kDead;
  int64_t bytes = 0;
  int64_t modified_nanos = 0;  // Of its newest file.
};

// A name that is new, and that sorts after those of earlier runs and before the metadata.
std::string NewRunName();

bool IsRunName(absl::string_view name);

// "00000007" for 7.
std::string Numbered(int64_t number);

int64_t NowMicros();

// Makes or reopens a run's folder, and gives the lock that shows it to be live, which may be null.
absl::StatusOr<std::unique_ptr<FolderLock>> ClaimRun(FileSystem& files, const std::string& folder,
                                                     const std::string& run);

// The runs of the snapshot in `folder`. Damaged or newer metadata is an error.
absl::StatusOr<std::vector<RunInfo>> ListRuns(FileSystem& files, const std::string& folder);

// Removes a run and its notes if it is not live and `removable` accepts its state, which is judged
// while no writer can claim it. Says whether it did. Files that are not ours stay, with their
// folders. To remove a finished snapshot, remove its metadata first.
absl::StatusOr<bool> RemoveRunIf(FileSystem& files, const std::string& folder,
                                 const std::string& run,
                                 absl::FunctionRef<bool(RunState)> removable);

// Removes a run and its notes, whatever its state.
absl::Status EraseRun(FileSystem& files, const std::string& folder, const std::string& run);

// Removes the data files of a run that `keep`, given their names within the run, does not accept.
absl::Status PruneRun(FileSystem& files, const std::string& folder, const std::string& run,
                      absl::FunctionRef<bool(const std::string&)> keep);

absl::Status RemoveNotes(FileSystem& files, const std::string& folder,
                         absl::Span<const std::string> runs);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_RUNS_H_
