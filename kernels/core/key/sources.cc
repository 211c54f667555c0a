#include "kernels/core/key/sources.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <memory>
#include <unordered_map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/errors.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/key/patterns.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kHashedPieceBytes = 4 << 20;  // Part of a file's digest.
constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxRememberedDigests = 1 << 20;
constexpr size_t kPlaceDigits = 12;

int64_t Nanos(const timespec& time) { return uint64_t{1} * time.tv_sec * kSecond + time.tv_nsec; }

// A file that is written again within the same tick of its clock keeps its time, so a time
// proves nothing until that tick is over. A time in whole seconds betrays a coarse clock.
std::string StampFor(int64_t changed) {
  const int64_t tick = changed % kSecond == 0 ? 2 * kSecond : kSecond / 50;
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return changed > 0 && changed < now.count() - tick ? absl::StrCat(changed) : "";
}

// Any other error says nothing about the file.
bool LeadsNowhere(int error) {
  return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP ||
         error == EACCES;
}

// Tells apart files of one size and time that a name has led to, where inodes cannot: a mounted
// bucket numbers them anew each time. Empty if the name is the file's own, in folders that lie
// where they were last written to.
std::string PlaceOf(const std::string& path) {
  struct stat file, folder;
  if (absl::StrContains(path, "://") || stat(path.c_str(), &file) != 0) return "";
  const std::string real = RealPath(path);
  std::string way = real;
  for (size_t end = real.rfind('/'); end > 0 && end != real.npos; end = real.rfind('/', end - 1)) {
    if (stat(real.substr(0, end).c_str(), &folder) != 0 || folder.st_dev != file.st_dev) break;
    // Moving a folder sets the first of these alone.
    if (Nanos(folder.st_ctim) != Nanos(folder.st_mtim)) {
      absl::StrAppend(&way, " ", Nanos(folder.st_ctim));
    }
  }
  return way == path ? "" : Digest().Add(way).Hex().substr(0, kPlaceDigits);
}

// Gives `now`, the file at `path`, the digest of `then` if it cannot have changed.
void Adopt(const SourceFile& then, const std::string& path, SourceFile& now) {
  const auto time = [](absl::string_view stamp) { return stamp.substr(0, stamp.find('/')); };
  if (now.stamp.empty() || then.size != now.size || time(then.stamp) != time(now.stamp)) return;
  if (then.stamp == now.stamp || then.place == PlaceOf(path)) now.digest = then.digest;
}

// The files that this process has read. A file that was copied never gets its recorded stamp
// back, and would otherwise be read again for every epoch.
class ReadFiles {
 public:
  static ReadFiles& Get() {
    static ReadFiles* const files = new ReadFiles;
    return *files;
  }

  SourceFile Recall(const std::string& identity) {
    MutexLock lock(mutex_);
    const auto known = files_.find(identity);
    return known == files_.end() ? SourceFile() : known->second;
  }

  void Remember(const std::string& identity, const SourceFile& file) {
    MutexLock lock(mutex_);
    if (files_.size() >= kMaxRememberedDigests) files_.clear();
    files_[identity] = file;
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, SourceFile> files_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<SourceScan> SourceScan::Of(const std::vector<std::string>& names,
                                          FileSystemOf file_system_of, Executor& executor,
                                          const Interruption& interruption) {
  SourceScan scan(file_system_of, executor, interruption);
  std::vector<Entry>& entries = scan.entries_;
  for (const std::string& name : names) entries.push_back({name});
  TDB_RETURN_IF_ERROR(ParallelFor(executor, entries.size(), executor.num_threads(),
                                  [&](int64_t i) { return scan.Stat(entries[i]); }));
  const auto missing = [](const Entry& entry) { return entry.name.empty(); };
  entries.erase(std::remove_if(entries.begin(), entries.end(), missing), entries.end());
  scan.any_missing_ = entries.size() < names.size();
  return scan;
}

absl::StatusOr<std::string> SourceScan::FirstChange(const SourceFiles& recorded) {
  for (Entry& entry : entries_) {
    TDB_RETURN_IF_ERROR(interruption_.Check());
    const auto found = recorded.find(entry.name);
    if (found == recorded.end() || found->second.size != entry.file.size) return entry.name;
    Adopt(found->second, entry.path, entry.file);
  }
  TDB_RETURN_IF_ERROR(ReadUnknown());
  for (const Entry& entry : entries_) {
    if (entry.file.digest != recorded.at(entry.name).digest) return entry.name;
  }
  return "";
}

absl::StatusOr<SourceFiles> SourceScan::Record() {
  TDB_RETURN_IF_ERROR(ReadUnknown());
  SourceFiles files;
  for (Entry& entry : entries_) {
    TDB_RETURN_IF_ERROR(interruption_.Check());
    if (!entry.was_read) entry.file.place = PlaceOf(entry.path);
    files.emplace_hint(files.end(), entry.name, entry.file);
  }
  return files;
}

absl::Status SourceScan::Stat(Entry& entry) const {
  TDB_RETURN_IF_ERROR(interruption_.Check());
  if (absl::StrContains(entry.path, '\0')) return absl::OkStatus();
  if (absl::StrContains(entry.path, "://")) {
    const absl::StatusOr<FileStat> found = file_system_of_(entry.path).Stat(entry.path);
    if (absl::IsNotFound(found.status()) || absl::IsUnimplemented(found.status())) {
      return absl::OkStatus();
    }
    TDB_RETURN_IF_ERROR(found.status());
    if (found->is_folder) return absl::OkStatus();
    entry.file = {"", found->size, StampFor(found->modified_nanos)};
  } else {
    struct stat found;
    if (stat(entry.path.c_str(), &found) != 0) {
      const int error = errno;
      if (LeadsNowhere(error)) return absl::OkStatus();
      return ErrnoError(error, "Cannot check the source file " + Printable(entry.path));
    }
    if (!S_ISREG(found.st_mode)) return absl::OkStatus();
    // The time of the last change, unlike that of the last write, cannot be set back. The inode
    // tells apart the files that a link or a relative name has led to.
    entry.file = {"", found.st_size, StampFor(Nanos(found.st_ctim))};
    if (!entry.file.stamp.empty()) absl::StrAppend(&entry.file.stamp, "/", found.st_ino);
  }
  entry.name = Printable(entry.path);
  return absl::OkStatus();
}

absl::Status SourceScan::Read(Entry& entry) const {
  SourceFile& file = entry.file;
  if (file.digest.empty()) Adopt(ReadFiles::Get().Recall(entry.path), entry.path, file);
  if (!file.digest.empty()) return absl::OkStatus();
  file.place = PlaceOf(entry.path);
  entry.was_read = true;
  const std::unique_ptr<char[]> chunk(new char[std::min(file.size, kHashedPieceBytes)]);
  Digest digest;
  for (int64_t offset = 0; offset < file.size; offset += kHashedPieceBytes) {
    TDB_RETURN_IF_ERROR(interruption_.Check());
    const size_t size = std::min(file.size - offset, kHashedPieceBytes);
    const absl::Status status =
        file_system_of_(entry.path).Read(entry.path, offset, {chunk.get(), size});
    if (!status.ok()) {
      return FileSystemError(status.code(), absl::StrCat("Cannot check the source file ",
                                                         entry.name, ": ", status.message()));
    }
    digest.Add(absl::string_view(chunk.get(), size));
  }
  file.digest = digest.Hex();
  ReadFiles::Get().Remember(entry.path, file);
  return absl::OkStatus();
}

absl::Status SourceScan::ReadUnknown() {
  return ParallelFor(*executor_, entries_.size(), executor_->num_threads(),
                     [this](int64_t i) { return Read(entries_[i]); });
}

}  // namespace tf_databuf
