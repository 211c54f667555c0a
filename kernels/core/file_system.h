// The one interface through which snapshots do their I/O.

#ifndef KERNELS_CORE_FILE_SYSTEM_H_
#define KERNELS_CORE_FILE_SYSTEM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tf_databuf {

struct FileStat {
  int64_t size = 0;
  int64_t modified_nanos = 0;  // Since 1970.
  bool is_folder = false;
  uint64_t inode = 0;  // 0 where there is no such thing.

  bool operator==(const FileStat& other) const {
    return size == other.size && modified_nanos == other.modified_nanos && inode == other.inode;
  }
};

// Not thread-safe. Its bytes survive a power cut only after Close() and FileSystem::Sync().
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual absl::Status Append(absl::string_view bytes) = 0;
  virtual absl::Status Close() = 0;
};

// A file's contents in memory. It holds no descriptor. Thread-safe.
class MappedFile {
 public:
  virtual ~MappedFile() = default;
  virtual absl::string_view bytes() const = 0;

  // Whether the file shrank or its disk failed under a reader, who then saw zeros.
  virtual bool faulted() const = 0;

  // Whether these bytes can be read without waiting for a disk. It may err.
  virtual bool InMemory(int64_t offset, int64_t size) const { return true; }

  // Asks the disk for these bytes and no others, and does not wait for them.
  virtual void Fetch(int64_t offset, int64_t size) const {}
};

// Held until it is destroyed or its process dies.
class FolderLock {
 public:
  virtual ~FolderLock() = default;
};

enum class LockMode { kShared, kExclusive, kExclusiveOrFail };

// Thread-safe. A missing path is NotFound, unless a method says otherwise. Errors name the path,
// and come from errors.h.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // In an object store a file appears whole when it is closed, a rename is a copy, and a folder
  // exists only while it holds a file.
  virtual bool is_object_store() const = 0;

  virtual absl::StatusOr<FileStat> Stat(const std::string& path) = 0;

  // The sorted names in `folder`; none if it is missing.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;

  // Fills `out`, or gives EndsEarlyError() if the file ends first.
  virtual absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) = 0;

  // Null where the file has to be read with Read() instead.
  virtual absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) = 0;

  // Makes a new file in place of any old one, whose readers keep its bytes.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Append(const std::string& path) = 0;

  // Makes files' contents and folders' entries durable.
  virtual absl::Status Sync(absl::Span<const std::string> paths) = 0;

  // Makes missing parents too, durably; its own entry needs a Sync() of its parent. A folder that
  // exists is no error.
  virtual absl::Status CreateFolder(const std::string& path) = 0;

  // Without `replace`, an existing `to` is AlreadyExists.
  virtual absl::Status Rename(const std::string& from, const std::string& to, bool replace) = 0;

  // Removes a file, or a folder if it is empty. A missing path or a full folder is no error.
  virtual absl::Status Remove(const std::string& path) = 0;

  // Null where a lock would not be seen by every machine that can reach the folder.
  // kExclusiveOrFail gives InUseError() where the others wait.
  virtual absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder,
                                                           LockMode mode) = 0;
};

std::string JoinPath(absl::string_view folder, absl::string_view name);

// What stands before the last slash; "." if there is none.
std::string ParentPath(absl::string_view path);

absl::StatusOr<bool> Exists(FileSystem& files, const std::string& path);

// A file of more than `max_bytes` is ResourceExhausted.
absl::StatusOr<std::string> ReadFile(FileSystem& files, const std::string& path, int64_t max_bytes);

// Writes a file durably and so that it appears whole. Without `replace`, an existing file is
// AlreadyExists; in an object store two racing writers may both succeed, and the later one stays.
absl::Status Publish(FileSystem& files, const std::string& path, absl::string_view contents,
                     bool replace);

// Sixteen hexadecimal digits that no other call, in any process, gives.
std::string UniqueName();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_FILE_SYSTEM_H_
