#include "kernels/snapshot/writing/stopped_runs.h"

#include <limits>
#include <optional>

#include "absl/strings/strip.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"

namespace tf_databuf {
namespace {

// None if the run is known to have a writer, or its note is gone.
absl::StatusOr<std::optional<std::string>> ReadNote(FileSystem& files, const std::string& path) {
  const absl::Status locked = files.Lock(path, LockMode::kExclusiveOrFail).status();
  if (Means(Meaning::kInUse, locked)) return std::nullopt;
  if (MayPass(locked)) return locked;
  absl::StatusOr<std::string> bytes =
      ReadFile(files, path + kProgressNote, std::numeric_limits<int>::max());
  if (bytes.ok()) return *std::move(bytes);
  if (Means(Meaning::kFault, bytes.status())) return bytes.status();
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::string> ContinueStoppedRun(
    const std::string& folder, const std::string& part,
    absl::FunctionRef<absl::Status(ProgressNote&)> go_on) {
  std::string notice;
  FileSystem& files = FileSystemFor(folder);
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    absl::string_view run = *name;
    if (!absl::ConsumeSuffix(&run, kProgressNote) || !IsRunName(run)) continue;
    const std::string path = JoinPath(folder, run);
    TDB_ASSIGN_OR_RETURN(const std::optional<std::string> bytes, ReadNote(files, path));
    if (!bytes) continue;
    absl::StatusOr<ProgressNote> note = ProgressNote::Parse(*bytes);
    if (!note.ok()) {
      notice = absl::StrCat("The stopped run ", path, " is left alone. ", note.status().message());
    }
    if (!note.ok() || note->part != part) continue;
    const absl::Status resumed =
        note->obstacle.empty() ? go_on(*note) : absl::FailedPreconditionError(note->obstacle);
    if (resumed.ok()) break;
    if (MayPass(resumed)) return resumed;
    notice =
        absl::StrCat("An earlier call was stopped, and this one starts over: ", resumed.message());
    RemoveRunIf(files, folder, std::string(run), [](RunState state) {
      return state != RunState::kFinished;
    }).IgnoreError();
  }
  return notice;
}

}  // namespace tf_databuf
