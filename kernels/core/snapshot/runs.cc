#include "kernels/core/snapshot/runs.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kUnlockedRunLifeMicros = int64_t{24} * 3600 * 1'000'000;

bool IsHex(absl::string_view text, size_t min_size) {
  return text.size() >= min_size && std::all_of(text.begin(), text.end(), [](char c) {
           return absl::ascii_isxdigit(c) || c == '-';
         });
}

bool IsNumbered(absl::string_view name, absl::string_view ending) {
  return absl::ConsumeSuffix(&name, ending) && IsHex(name, 8);
}

// Our data files in a run, and then its shard folders, by their names within it.
struct RunFiles {
  std::vector<std::string> data;
  std::vector<std::string> shards;
};

absl::StatusOr<RunFiles> ListFiles(FileSystem& files, const std::string& run_path) {
  RunFiles found;
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(run_path));
  for (const std::string& name : names) {
    if (IsNumbered(name, ".snapshot")) found.data.push_back(name);
    if (!IsNumbered(name, ".shard")) continue;
    found.shards.push_back(name);
    TDB_ASSIGN_OR_RETURN(const std::vector<std::string> inner,
                         files.List(JoinPath(run_path, name)));
    for (const std::string& file : inner) {
      if (IsNumbered(file, ".snapshot")) found.data.push_back(JoinPath(name, file));
    }
  }
  return found;
}

absl::StatusOr<FileStat> StatOrEmpty(FileSystem& files, const std::string& path) {
  const absl::StatusOr<FileStat> stat = files.Stat(path);
  return absl::IsNotFound(stat.status()) ? FileStat() : stat;
}

// Unless the run is live, it stays locked for as long as the caller keeps `lock`. `is_kept`
// says that the metadata, which grows with the number of parts, is known to name it.
absl::StatusOr<RunInfo> Inspect(FileSystem& files, const std::string& folder,
                                const std::string& run, std::unique_ptr<FolderLock>* lock,
                                bool is_kept = false) {
  RunInfo info{run};
  const std::string path = JoinPath(folder, run);
  TDB_ASSIGN_OR_RETURN(const RunFiles found, ListFiles(files, path));
  TDB_ASSIGN_OR_RETURN(const FileStat own, StatOrEmpty(files, path));
  info.modified_nanos = own.modified_nanos;
  for (const std::string& name : found.data) {
    TDB_ASSIGN_OR_RETURN(const FileStat stat, StatOrEmpty(files, JoinPath(path, name)));
    info.bytes += stat.size;
    info.modified_nanos = std::max(info.modified_nanos, stat.modified_nanos);
  }

  if (is_kept) return RunInfo{run, RunState::kFinished, info.bytes, info.modified_nanos};

  absl::StatusOr<std::unique_ptr<FolderLock>> locked = files.Lock(path, LockMode::kExclusiveOrFail);
  if (!locked.ok() && !Means(Meaning::kInUse, locked.status())) return locked.status();
  const bool recent = NowMicros() - info.modified_nanos / 1000 < kUnlockedRunLifeMicros;
  const bool live = !locked.ok() || (*locked == nullptr && recent);
  if (locked.ok()) *lock = *std::move(locked);

  // Only now, with the lock, is it certain that the run's writer will not commit or save.
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  TDB_ASSIGN_OR_RETURN(const bool saved, Exists(files, path + kSavedNote));
  info.state = metadata && metadata->Keeps(run) ? RunState::kFinished
               : live                           ? RunState::kLive
               : metadata && metadata->finished ? RunState::kLost
               : saved                          ? RunState::kSaved
                                                : RunState::kDead;
  return info;
}

}  // namespace

int64_t NowMicros() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

std::string NewRunName() {
  return absl::StrCat("run-", absl::Hex(NowMicros(), absl::kZeroPad14), UniqueName().substr(0, 10));
}

bool IsRunName(absl::string_view name) {
  if (absl::ConsumePrefix(&name, "run-")) return IsHex(name, 24);
  if (!absl::ConsumePrefix(&name, kNamedRun)) return false;
  return name.empty() || (absl::ConsumePrefix(&name, "-tmp-") && IsHex(name, 16));
}

std::string Numbered(int64_t number) { return absl::StrCat(absl::Dec(number, absl::kZeroPad8)); }

absl::StatusOr<std::unique_ptr<FolderLock>> ClaimRun(FileSystem& files, const std::string& folder,
                                                     const std::string& run) {
  // Until it is locked, another process may take the new folder for a dead run and remove it.
  const std::string path = JoinPath(folder, run);
  for (int attempt = 0;; ++attempt) {
    const absl::Status made = files.CreateFolder(path);
    absl::StatusOr<std::unique_ptr<FolderLock>> lock =
        made.ok() ? files.Lock(path, LockMode::kShared) : made;
    if (!absl::IsNotFound(lock.status()) || attempt == 10) return lock;
  }
}

absl::StatusOr<std::vector<RunInfo>> ListRuns(FileSystem& files, const std::string& folder) {
  std::vector<RunInfo> runs;
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  for (const std::string& name : names) {
    if (!IsRunName(name)) continue;
    std::unique_ptr<FolderLock> lock;
    absl::StatusOr<RunInfo> info =
        Inspect(files, folder, name, &lock, metadata && metadata->Keeps(name));
    if (absl::IsNotFound(info.status())) continue;
    TDB_ASSIGN_OR_RETURN(runs.emplace_back(), std::move(info));
  }
  return runs;
}

absl::StatusOr<bool> RemoveRunIf(FileSystem& files, const std::string& folder,
                                 const std::string& run,
                                 absl::FunctionRef<bool(RunState)> removable) {
  if (!IsRunName(run)) return false;
  std::unique_ptr<FolderLock> lock;
  const absl::StatusOr<RunInfo> info = Inspect(files, folder, run, &lock);
  if (absl::IsNotFound(info.status())) return false;
  TDB_RETURN_IF_ERROR(info.status());
  if (info->state == RunState::kLive || !removable(info->state)) return false;
  TDB_RETURN_IF_ERROR(EraseRun(files, folder, run));
  return true;
}

absl::Status EraseRun(FileSystem& files, const std::string& folder, const std::string& run) {
  const std::string path = JoinPath(folder, run);
  TDB_RETURN_IF_ERROR(RemoveNotes(files, folder, {run}));
  TDB_ASSIGN_OR_RETURN(const RunFiles found, ListFiles(files, path));
  for (const auto* names : {&found.data, &found.shards}) {
    for (const std::string& name : *names) TDB_RETURN_IF_ERROR(files.Remove(JoinPath(path, name)));
  }
  return files.Remove(path);
}

absl::Status PruneRun(FileSystem& files, const std::string& folder, const std::string& run,
                      absl::FunctionRef<bool(const std::string&)> keep) {
  const std::string path = JoinPath(folder, run);
  TDB_ASSIGN_OR_RETURN(const RunFiles found, ListFiles(files, path));
  for (const std::string& name : found.data) {
    if (!keep(name)) TDB_RETURN_IF_ERROR(files.Remove(JoinPath(path, name)));
  }
  return absl::OkStatus();
}

absl::Status RemoveNotes(FileSystem& files, const std::string& folder,
                         absl::Span<const std::string> runs) {
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  for (const std::string& run : runs) {
    for (const char* note : {kSavedNote, kProgressNote, kOwnerNote}) {
      // A prefix, so as to catch what a crash left of a note's next version.
      const std::string prefix = run + note;
      auto name = std::lower_bound(names.begin(), names.end(), prefix);
      for (; name != names.end() && absl::StartsWith(*name, prefix); ++name) {
        TDB_RETURN_IF_ERROR(files.Remove(JoinPath(folder, *name)));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
