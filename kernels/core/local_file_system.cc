#include "kernels/core/local_file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "kernels/core/errors.h"
#include "kernels/core/mapping.h"
#include "kernels/core/owning_process.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::Status LastError(absl::string_view action, const std::string& path) {
  const int error = errno;
  return ErrnoError(error, absl::StrCat("Cannot ", action, " ", path));
}

// Whether the last call failed because the file system has no such thing, as mounted buckets may
// not.
bool IsUnsupported() { return errno == ENOSYS || errno == EOPNOTSUPP || errno == EINVAL; }

class Descriptor {
 public:
  // Without O_NONBLOCK, a pipe in a file's place would hang the open.
  Descriptor(const std::string& path, int flags)
      : number_(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666))) {}
  Descriptor(Descriptor&& other) : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() { Close(); }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  bool Close() { return !is_open() || close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

class LocalFile : public WritableFile {
 public:
  LocalFile(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  absl::Status Append(absl::string_view bytes) override {
    unflushed_ += bytes.size();
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(file_.number(), bytes.data(), bytes.size()));
      if (written < 0) return LastError("write", path_);
      bytes.remove_prefix(written);
    }
    if (unflushed_ >= kFlushBytes) {
      sync_file_range(file_.number(), 0, 0, SYNC_FILE_RANGE_WRITE);
      unflushed_ = 0;
    }
    return absl::OkStatus();
  }

  absl::Status Close() override {
    return file_.Close() ? absl::OkStatus() : LastError("write", path_);
  }

 private:
  // The disk starts early, so that the final sync has little left to wait for.
  static constexpr size_t kFlushBytes = 4 << 20;

  const std::string path_;
  Descriptor file_;
  size_t unflushed_ = 0;
};

class LocalLock : public FolderLock {
 public:
  explicit LocalLock(Descriptor folder) : folder_(std::move(folder)) {}
  // Closing is not enough while a forked child shares the descriptor.
  ~LocalLock() override {
    if (owner_.IsThisOne()) flock(folder_.number(), LOCK_UN);
  }

 private:
  const Descriptor folder_;
  const OwningProcess owner_;
};

// On network and FUSE file systems, a folder's lock is seen by one machine only.
absl::StatusOr<bool> LocksReachEveryUser(int descriptor, const std::string& folder) {
  constexpr int64_t kZfs = 0x2fc12fc1;
  constexpr int64_t kOwnDisks[] = {EXT4_SUPER_MAGIC,
                                   XFS_SUPER_MAGIC,
                                   BTRFS_SUPER_MAGIC,
                                   F2FS_SUPER_MAGIC,
                                   OVERLAYFS_SUPER_MAGIC,
                                   TMPFS_MAGIC,
                                   kZfs};
  struct statfs info;
  if (fstatfs(descriptor, &info) != 0) {
    if (IsUnsupported()) return false;
    return LastError("lock", folder);
  }
  return std::count(std::begin(kOwnDisks), std::end(kOwnDisks), info.f_type) > 0;
}

class Local : public FileSystem {
 public:
  bool is_object_store() const override { return false; }

  absl::StatusOr<FileStat> Stat(const std::string& path) override {
    struct stat info;
    if (stat(path.c_str(), &info) != 0) {
      if (errno == ENOTDIR) errno = ENOENT;
      return LastError("find", path);
    }
    return FileStat{info.st_size, info.st_mtim.tv_sec * 1'000'000'000 + info.st_mtim.tv_nsec,
                    S_ISDIR(info.st_mode), info.st_ino};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    DIR* entries = opendir(folder.c_str());
    if (entries == nullptr) {
      if (errno == ENOENT || errno == ENOTDIR) return names;
      return LastError("list", folder);
    }
    for (const dirent* entry; errno = 0, (entry = readdir(entries)) != nullptr;) {
      const absl::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    // ENOENT: the folder was removed meanwhile.
    const absl::Status status =
        errno == 0 || errno == ENOENT ? absl::OkStatus() : LastError("list", folder);
    closedir(entries);
    TDB_RETURN_IF_ERROR(status);
    std::sort(names.begin(), names.end());
    return names;
  }

  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override {
    const Descriptor file(path, O_RDONLY);
    if (!file.is_open()) return LastError("read", path);
    while (!out.empty()) {
      const ssize_t got = TEMP_FAILURE_RETRY(pread(file.number(), out.data(), out.size(), offset));
      if (got < 0) return LastError("read", path);
      if (got == 0) return EndsEarlyError(path);
      out.remove_prefix(got);
      offset += got;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) override {
    const Descriptor file(path, O_RDONLY);
    struct stat info;
    if (!file.is_open() || fstat(file.number(), &info) != 0) return LastError("read", path);
    return MapDescriptor(file.number(), info.st_size);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    absl::StatusOr<std::unique_ptr<WritableFile>> file = OpenForWriting(path, O_CREAT | O_EXCL);
    if (!absl::IsAlreadyExists(file.status())) return file;
    TDB_RETURN_IF_ERROR(Remove(path));
    return OpenForWriting(path, O_CREAT | O_EXCL);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Append(const std::string& path) override {
    return OpenForWriting(path, O_APPEND);
  }

  absl::Status Sync(absl::Span<const std::string> paths) override {
    for (const std::string& path : paths) {
      const Descriptor file(path, O_RDONLY);
      if (!file.is_open()) return LastError("sync", path);
      // One journal commit for all leaves each fsync() with nothing to do but report errors.
      if (paths.size() > 256 && &path == paths.data()) syncfs(file.number());
      // Some file systems cannot sync, and store a file when it is closed.
      if (TEMP_FAILURE_RETRY(fsync(file.number())) != 0 && !IsUnsupported())
        return LastError("sync", path);
    }
    return absl::OkStatus();
  }

  absl::Status CreateFolder(const std::string& path) override {
    if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return absl::OkStatus();
    const std::string parent = ParentPath(path);
    if (errno != ENOENT || parent == path) return LastError("create", path);
    TDB_RETURN_IF_ERROR(CreateFolder(parent));
    TDB_RETURN_IF_ERROR(Sync({ParentPath(parent)}));
    if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return absl::OkStatus();
    return LastError("create", path);
  }

  absl::Status Rename(const std::string& from, const std::string& to, bool replace) override {
    if (!replace) {
      // Unlike rename(), link() refuses to replace, over NFS too.
      if (link(from.c_str(), to.c_str()) == 0) return Remove(from);
      TDB_ASSIGN_OR_RETURN(const bool taken, errno == EEXIST ? true : Exists(*this, to));
      if (taken) return absl::AlreadyExistsError(to);
    }
    return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : LastError("create", to);
  }

  absl::Status Remove(const std::string& path) override {
    const bool done = remove(path.c_str()) == 0 || errno == ENOENT || errno == ENOTEMPTY;
    return done ? absl::OkStatus() : LastError("remove", path);
  }

  absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder,
                                                   LockMode mode) override {
    Descriptor file(folder, O_RDONLY | O_DIRECTORY);
    if (!file.is_open()) return LastError("open", folder);
    TDB_ASSIGN_OR_RETURN(const bool lockable, LocksReachEveryUser(file.number(), folder));
    if (!lockable) return nullptr;
    const int operation = mode == LockMode::kShared      ? LOCK_SH
                          : mode == LockMode::kExclusive ? LOCK_EX
                                                         : LOCK_EX | LOCK_NB;
    if (TEMP_FAILURE_RETRY(flock(file.number(), operation)) != 0) {
      if (errno == EWOULDBLOCK) return InUseError(folder);
      return LastError("lock", folder);
    }
    // Whoever held the lock before may have removed the folder.
    TDB_RETURN_IF_ERROR(Stat(folder).status());
    return std::make_unique<LocalLock>(std::move(file));
  }

 private:
  static absl::StatusOr<std::unique_ptr<WritableFile>> OpenForWriting(const std::string& path,
                                                                      int flags) {
    Descriptor file(path, O_WRONLY | flags);
    if (!file.is_open()) return LastError("write", path);
    return std::make_unique<LocalFile>(path, std::move(file));
  }
};

}  // namespace

FileSystem& LocalFileSystem() {
  static FileSystem* const files = new Local;
  return *files;
}

}  // namespace tf_databuf
