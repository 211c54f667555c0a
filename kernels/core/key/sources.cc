#include "kernels/core/key/sources.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <unordered_map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kChunkBytes = 4 << 20;  // Part of a file's digest.
constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxRememberedFiles = 1 << 20;

int64_t Nanos(const timespec& time) { return uint64_t{1} * time.tv_sec * kSecond + time.tv_nsec; }

// A file that is written again within the same tick of its clock keeps its time, so a time
// proves nothing until that tick is over. A time in whole seconds betrays a coarse clock.
std::string StampFor(int64_t changed) {
  const int64_t tick = changed % kSecond == 0 ? 2 * kSecond : kSecond / 50;
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return changed > 0 && changed < now.count() - tick ? absl::StrCat(changed) : "";
}

bool SameStamp(const SourceFile& a, const SourceFile& b) {
  return !a.stamp.empty() && a.stamp == b.stamp && a.size == b.size;
}

// The files that this process has read. A file that was copied never gets its recorded stamp
// back, and would otherwise be read again for every epoch.
class ReadFiles {
 public:
  static ReadFiles& Get() {
    static ReadFiles* const files = new ReadFiles;
    return *files;
  }

  void Recall(const std::string& identity, SourceFile& file) {
    MutexLock lock(mutex_);
    const auto known = files_.find(identity);
    if (known != files_.end() && SameStamp(known->second, file)) file.digest = known->second.digest;
  }

  void Remember(const std::string& identity, const SourceFile& file) {
    MutexLock lock(mutex_);
    if (files_.size() >= kMaxRememberedFiles) files_.clear();
    files_[identity] = file;
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, SourceFile> files_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<SourceScan> SourceScan::Of(const std::vector<std::string>& names,
                                          FileSystemOf file_system_of, Executor& executor) {
  SourceScan scan(file_system_of, executor);
  std::vector<Entry>& entries = scan.entries_;
  for (const std::string& name : names) entries.push_back({name});
  TDB_RETURN_IF_ERROR(ParallelFor(executor, entries.size(), executor.num_threads(),
                                  [&](int64_t i) { return scan.Stat(entries[i]); }));
  const auto missing = [](const Entry& entry) { return entry.name.empty(); };
  entries.erase(std::remove_if(entries.begin(), entries.end(), missing), entries.end());
  scan.any_missing_ = entries.size() < names.size();
  return scan;
}

absl::StatusOr<bool> SourceScan::Matches(const SourceFiles& recorded) {
  std::vector<const SourceFile*> expected;
  for (Entry& entry : entries_) {
    const auto found = recorded.find(entry.name);
    if (found != recorded.end() && SameStamp(found->second, entry.file)) {
      entry.file.digest = found->second.digest;
    }
    const bool possible = found != recorded.end() && found->second.size == entry.file.size;
    expected.push_back(possible ? &found->second : nullptr);
  }
  if (std::count(expected.begin(), expected.end(), nullptr) > 0) return false;
  TDB_RETURN_IF_ERROR(ReadUnknown());
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].file.digest != expected[i]->digest) return false;
  }
  return true;
}

absl::StatusOr<SourceFiles> SourceScan::Record() {
  TDB_RETURN_IF_ERROR(ReadUnknown());
  SourceFiles files;
  for (const Entry& entry : entries_) files.emplace_hint(files.end(), entry.name, entry.file);
  return files;
}

absl::Status SourceScan::Stat(Entry& entry) const {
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
    if (stat(entry.path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return absl::OkStatus();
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
  if (file.digest.empty()) ReadFiles::Get().Recall(entry.path, file);
  if (!file.digest.empty()) return absl::OkStatus();
  const std::unique_ptr<char[]> chunk(new char[std::min(file.size, kChunkBytes)]);
  Digest digest;
  for (int64_t offset = 0; offset < file.size; offset += kChunkBytes) {
    const size_t size = std::min(file.size - offset, kChunkBytes);
    const absl::Status status =
        file_system_of_(entry.path).Read(entry.path, offset, {chunk.get(), size});
    if (!status.ok()) {
      // As it is, OutOfRange would end the dataset without a word.
      return absl::Status(
          absl::IsOutOfRange(status) ? absl::StatusCode::kFailedPrecondition : status.code(),
          absl::StrCat("Cannot check the source file ", entry.name, ": ", status.message()));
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
