#include "kernels/core/cloud/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/core/crc32c.h"
#include "kernels/core/local_file_system.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr char kLedger[] = "fetched.size";
constexpr absl::string_view kSuffix = ".fetched";
constexpr size_t kKeyDigits = 32;
constexpr int64_t kDiskPage = 4096;

// A holder that takes longer may have been stopped, and is not waited for.
constexpr std::chrono::seconds kLongestWait(10);
constexpr std::chrono::milliseconds kPause(4);

int64_t OnDisk(int64_t size) { return (size + kDiskPage - 1) / kDiskPage * kDiskPage; }

// Unlocks by itself, because closing would leave the lock to a child that was forked meanwhile.
class FileLock {
 public:
  FileLock(const OwnedDescriptor& file, const Patience& patience) : file_(file) {
    const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
    while (!(is_held_ = flock(file.get(), LOCK_EX | LOCK_NB) == 0) && errno == EWOULDBLOCK &&
           patience.Check().ok() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kPause);
    }
  }
  ~FileLock() {
    if (is_held_) flock(file_.get(), LOCK_UN);
  }

  bool is_held() const { return is_held_; }

 private:
  const OwnedDescriptor& file_;
  bool is_held_;
};

uint32_t ChecksumOf(absl::string_view name, absl::Span<const char> bytes) {
  return Crc32c({bytes.data(), bytes.size()}, Crc32c(name));
}

bool ReadChecked(const OwnedDescriptor& file, absl::string_view name, absl::Span<char> out) {
  uint32_t checksum = 0;
  const iovec parts[] = {{out.data(), out.size()}, {&checksum, sizeof checksum}};
  return preadv(file.get(), parts, 2, 0) == static_cast<ssize_t>(out.size() + sizeof checksum) &&
         checksum == ChecksumOf(name, out);
}

bool WriteChecked(const OwnedDescriptor& file, absl::string_view name, absl::Span<char> bytes) {
  uint32_t checksum = ChecksumOf(name, bytes);
  const iovec parts[] = {{bytes.data(), bytes.size()}, {&checksum, sizeof checksum}};
  return pwritev(file.get(), parts, 2, 0) == static_cast<ssize_t>(bytes.size() + sizeof checksum);
}

// Whether the entry has been written to its end. It is quicker than reading one that has not.
bool HasChecksum(const OwnedDescriptor& file, int64_t offset) {
  uint32_t checksum = 0;
  return pread(file.get(), &checksum, sizeof checksum, offset) > 0 && checksum != 0;
}

OwnedDescriptor OpenFile(const std::string& path, int flags) {
  return OwnedDescriptor(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
}

}  // namespace

absl::Status DiskCache::Fill(const Digest& key, absl::Span<char> out, const Patience& patience,
                             absl::FunctionRef<absl::StatusOr<bool>()> fetch) const {
  const std::string name = key.Hex().append(kSuffix.data(), kSuffix.size());
  const std::string path = JoinPath(folder_, name);
  const auto found_in = [&](const OwnedDescriptor& entry) {
    if (!HasChecksum(entry, out.size()) || !ReadChecked(entry, name, out)) return false;
    futimens(entry.get(), nullptr);
    return true;
  };
  if (found_in(OpenFile(path, O_RDONLY))) return absl::OkStatus();

  const OwnedDescriptor entry = Reserve(path, out.size() + sizeof(uint32_t), patience);
  const FileLock lock(entry, patience);
  if (found_in(entry)) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const bool keep, fetch());
  if (keep && lock.is_held() && !WriteChecked(entry, name, out)) unlink(path.c_str());
  return absl::OkStatus();
}

OwnedDescriptor DiskCache::Reserve(const std::string& path, int64_t size,
                                   const Patience& patience) const {
  const int64_t room = capacity_ - kDiskPage - OnDisk(size);  // For the other entries.
  if (room < 0) return OwnedDescriptor();
  if (access(folder_.c_str(), F_OK) != 0) LocalFileSystem().CreateFolder(folder_).IgnoreError();
  const OwnedDescriptor ledger = OpenFile(JoinPath(folder_, kLedger), O_RDWR | O_CREAT);
  const FileLock lock(ledger, patience);
  if (!lock.is_held()) return OwnedDescriptor();

  struct stat found;
  if (lstat(path.c_str(), &found) == 0 && found.st_size == size) return OpenFile(path, O_RDWR);
  unlink(path.c_str());
  int64_t used = 0;
  const absl::Span<char> count(reinterpret_cast<char*>(&used), sizeof used);
  if (!ReadChecked(ledger, kLedger, count)) used = Shrink(room);
  if (used > room) used = Shrink(room - room / 8);  // So that the folder is seldom listed.
  if (used > room) return OwnedDescriptor();
  used += OnDisk(size);
  if (!WriteChecked(ledger, kLedger, count)) return OwnedDescriptor();
  OwnedDescriptor entry = OpenFile(path, O_RDWR | O_CREAT | O_EXCL);
  return ftruncate(entry.get(), size) == 0 ? std::move(entry) : OwnedDescriptor();
}

int64_t DiskCache::Shrink(int64_t target) const {
  FileSystem& disk = LocalFileSystem();
  const absl::StatusOr<std::vector<std::string>> names = disk.List(folder_);
  if (!names.ok()) return capacity_;
  std::vector<std::tuple<int64_t, int64_t, const std::string*>> entries;
  int64_t used = 0;
  for (const std::string& name : *names) {
    if (name.size() != kKeyDigits + kSuffix.size() || !absl::EndsWith(name, kSuffix)) continue;
    const absl::StatusOr<FileStat> found = disk.Stat(JoinPath(folder_, name));
    if (!found.ok()) continue;
    entries.emplace_back(found->modified_nanos, OnDisk(found->size), &name);
    used += OnDisk(found->size);
  }
  std::sort(entries.begin(), entries.end());
  for (const auto& [time, size, name] : entries) {
    if (used > target && disk.Remove(JoinPath(folder_, *name)).ok()) used -= size;
  }
  return used;
}

}  // namespace tf_databuf
