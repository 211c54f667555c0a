// A file system in memory, whose calls can fail and whose power can be cut.

#ifndef TESTS_KERNELS_CORE_SNAPSHOT_MEMORY_FILE_SYSTEM_H_
#define TESTS_KERNELS_CORE_SNAPSHOT_MEMORY_FILE_SYSTEM_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "kernels/core/file_system.h"

namespace tf_databuf {

// Paths are absolute. Thread-safe.
class MemoryFileSystem : public FileSystem {
 public:
  // What a power cut keeps of the names in folders that were not synced.
  enum class Names { kLost, kKept, kOnlyMetadataKept };

  // The call of this number from now on fails, and with `for_good` all later ones too.
  void FailCall(int64_t number, bool for_good);
  bool has_failed();
  void Heal() { FailCall(-1, false); }

  // Drops every byte that was not synced.
  void CutPower(Names names);

  // A file's bytes, to tamper with.
  std::string& Bytes(const std::string& path);

  bool is_object_store() const override { return false; }
  absl::StatusOr<FileStat> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override;
  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override;
  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<WritableFile>> Append(const std::string& path) override;
  absl::Status Sync(absl::Span<const std::string> paths) override;
  absl::Status CreateFolder(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to, bool replace) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder,
                                                   LockMode mode) override;

 private:
  struct Node;
  using NodePointer = std::shared_ptr<Node>;
  struct Node {
    bool is_folder = false;
    std::string bytes, synced_bytes;
    std::map<std::string, NodePointer> entries, synced_entries;
    int locks = 0;
  };
  class File;
  class HeldLock;

  absl::Status CountCall();
  absl::StatusOr<NodePointer> Find(const std::string& path);
  absl::StatusOr<NodePointer> CountAndFind(const std::string& path);
  static void Revert(Node& node, Names names);

  std::mutex mutex_;
  const NodePointer root_ = std::make_shared<Node>(Node{true});
  int64_t calls_before_failure_ = -1;
  bool for_good_ = false;
  bool has_failed_ = false;
};

}  // namespace tf_databuf

#endif  // TESTS_KERNELS_CORE_SNAPSHOT_MEMORY_FILE_SYSTEM_H_
