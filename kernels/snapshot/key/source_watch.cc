#include "kernels/snapshot/key/source_watch.h"

#include <pthread.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "kernels/core/key/patterns.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/key/source_check.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

struct Watches {
  // A forked child starts with none: the parent's passes and threads are not its own.
  static Watches& Get() {
    static Watches* watches = [] {
      pthread_atfork(nullptr, nullptr, [] { watches = new Watches; });
      return new Watches;
    }();
    return *watches;
  }

  Mutex mutex;
  std::vector<std::weak_ptr<SourceWatch>> all ABSL_GUARDED_BY(mutex);
};

std::string CurrentFolder() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

bool IsRelative(const std::string& name) {
  return !absl::StartsWith(name, "/") && !absl::StrContains(name, "://");
}

}  // namespace

SourceWatch::SourceWatch(Options options)
    : options_(std::move(options)), folder_(CurrentFolder()), start_nanos_(NowMicros() * 1000) {}

std::shared_ptr<SourceWatch> SourceWatch::Begin(Options options, const FoundSources& so_far) {
  const std::shared_ptr<SourceWatch> watch(new SourceWatch(std::move(options)));
  {
    MutexLock lock(watch->mutex_);
    for (const auto& [name, file] : so_far.files) {
      watch->files_[FromPrintable(name)] = {file, /*may_be_own=*/file.digest.empty()};
    }
    watch->listings_ = so_far.listings;
    watch->required_ = so_far.required;
  }
  Watches& watches = Watches::Get();
  MutexLock lock(watches.mutex);
  const auto ended = [](const auto& other) { return other.expired(); };
  watches.all.erase(std::remove_if(watches.all.begin(), watches.all.end(), ended),
                    watches.all.end());
  if (!watch->options_.tokens.empty()) watches.all.push_back(watch);
  return watch;
}

std::vector<std::shared_ptr<SourceWatch>> SourceWatch::Of(const std::set<std::string>& tokens) {
  std::vector<std::shared_ptr<SourceWatch>> some;
  Watches& watches = Watches::Get();
  MutexLock lock(watches.mutex);
  for (const std::weak_ptr<SourceWatch>& weak : watches.all) {
    std::shared_ptr<SourceWatch> watch = weak.lock();
    const auto hears = [&](const std::string& token) {
      return watch->options_.tokens.count(token);
    };
    if (watch && (tokens.empty() || std::any_of(tokens.begin(), tokens.end(), hears))) {
      some.push_back(std::move(watch));
    }
  }
  return some;
}

void SourceWatch::Note(Access access, const std::string& given) {
  const std::string name = Spelling(given);
  if (access == Access::kRead || access == Access::kMayWrite) {
    return NoteFile(name, /*may_be_own=*/access == Access::kMayWrite);
  }
  const absl::Status listed = access == Access::kList ? List(name) : absl::OkStatus();
  MutexLock lock(mutex_);
  failure_.Update(listed);
  if (access == Access::kWrite) {
    written_.insert(name);
    files_.erase(name);
  } else if (access == Access::kStartProcess && options_.warn_of_processes &&
             !std::exchange(warned_, true)) {
    LOG(WARNING) << "A Python function of the snapshot in " << options_.root
                 << " starts another process, and the snapshot will not notice changes to the "
                 << "files which that reads. Name them in sources=[...], or silence this with "
                 << "check_sources=False.";
  }
}

void SourceWatch::NoteAll(const FoundSources& found) {
  for (const auto& [name, file] : found.files) Note(Access::kRead, FromPrintable(name));
  for (const auto& [pattern, digest] : found.listings) Note(Access::kList, FromPrintable(pattern));
}

void SourceWatch::NotePattern(const std::string& pattern) {
  Note(Access::kList, pattern);
  const absl::StatusOr<Patterns::Paths> paths =
      Patterns(FileSystemFor(pattern), options_.root, Interruption()).Match(pattern);
  for (const std::string& path : paths.value_or(Patterns::Paths())) Note(Access::kRead, path);
  MutexLock lock(mutex_);
  failure_.Update(paths.status());
}

void SourceWatch::NoteCache(const std::string& name, bool at_start) {
  const bool exists = FileSystemFor(name).Stat(name).ok();
  if (exists) NoteFile(name, /*may_be_own=*/false);
  MutexLock lock(mutex_);
  if (!exists) caches_.insert(name);
  if (exists && at_start) required_.insert(Printable(name));
}

absl::StatusOr<FoundSources> SourceWatch::Found() {
  std::set<std::string> caches;
  {
    MutexLock lock(mutex_);
    caches.swap(caches_);
  }
  for (const std::string& cache : caches) NoteCache(cache, /*at_start=*/false);

  std::map<std::string, Entry> unsettled;
  {
    MutexLock lock(mutex_);
    TDB_RETURN_IF_ERROR(failure_);
    for (const auto& [name, entry] : files_) {
      if (!entry.file || entry.may_be_own) unsettled[name] = entry;
    }
  }
  for (const auto& [name, entry] : unsettled) {
    TDB_RETURN_IF_ERROR(entry.file ? DropIfChanged(name, *entry.file) : Hash(name));
  }

  // After a change of folder, nobody can tell in which the next process will look.
  const bool moved = CurrentFolder() != folder_;
  const auto spelled = [&](const std::string& name) {
    return moved && IsRelative(name) ? JoinPath(Printable(folder_), name) : name;
  };
  FoundSources found;
  MutexLock lock(mutex_);
  for (const auto& [name, entry] : files_) {
    if (entry.file) found.files[spelled(Printable(name))] = *entry.file;
  }
  for (const auto& [pattern, digest] : listings_) {
    // The digest is of relative names too, so such a listing counts as changed.
    found.listings[spelled(pattern)] = digest;
  }
  found.required = required_;
  return found;
}

// A relative name stays so, as those in a graph do: a project may be moved with its snapshots.
std::string SourceWatch::Spelling(const std::string& name) const {
  const std::string current = IsRelative(name) ? CurrentFolder() : folder_;
  return current == folder_ ? name : JoinPath(current, name);
}

void SourceWatch::NoteFile(const std::string& name, bool may_be_own) {
  {
    MutexLock lock(mutex_);
    if (!failure_.ok() || written_.count(name) > 0) return;
    const auto [entry, is_new] = files_.try_emplace(name);
    entry->second.may_be_own |= may_be_own;
    if (!is_new) return;
  }
  // Found() tries again after any other error.
  if (const absl::Status hashed = Hash(name); absl::IsCancelled(hashed)) {
    MutexLock lock(mutex_);
    failure_.Update(hashed);
  }
}

absl::Status SourceWatch::Hash(const std::string& name) {
  const absl::StatusOr<FileStat> stat = FileSystemFor(name).Stat(name);
  TDB_ASSIGN_OR_RETURN(SourceScan scan, ScanSources({name}, Interruption()));
  const absl::StatusOr<SourceFiles> recorded = scan.Record();
  MutexLock lock(mutex_);
  // What cannot be read has given no rows.
  if (absl::IsPermissionDenied(recorded.status())) files_.erase(name);
  const auto entry = files_.find(name);
  if (entry == files_.end() || entry->second.file) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(recorded.status());
  entry->second.file = recorded->empty() ? SourceFile() : recorded->begin()->second;
  // Native code or another process may be filling a scratch file for the function.
  entry->second.may_be_own |= !stat.ok() || stat->modified_nanos >= start_nanos_;
  return absl::OkStatus();
}

absl::Status SourceWatch::List(const std::string& pattern) {
  {
    MutexLock lock(mutex_);
    if (!failure_.ok() || listings_.count(Printable(pattern)) > 0) return absl::OkStatus();
  }
  const Patterns patterns(FileSystemFor(pattern), options_.root, Interruption());
  TDB_ASSIGN_OR_RETURN(const Patterns::Paths paths, patterns.Match(pattern));
  MutexLock lock(mutex_);
  listings_.emplace(Printable(pattern), ListingDigest(paths));
  return absl::OkStatus();
}

absl::Status SourceWatch::DropIfChanged(const std::string& name, const SourceFile& file) {
  TDB_ASSIGN_OR_RETURN(SourceScan scan, ScanSources({name}, Interruption()));
  TDB_ASSIGN_OR_RETURN(const std::string changed, scan.FirstChange({{Printable(name), file}}));
  if (changed.empty()) return absl::OkStatus();
  Note(Access::kWrite, name);
  LOG(WARNING) << changed << " changes while a snapshot is written from it. It is taken for the "
               << "pipeline's own work, and later changes will not be noticed. If it is a source, "
               << "name it in sources=[...].";
  return absl::OkStatus();
}

}  // namespace tf_databuf
