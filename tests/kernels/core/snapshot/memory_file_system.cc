#include "tests/kernels/core/snapshot/memory_file_system.h"

#include "absl/strings/str_split.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

class MemoryFileSystem::File : public WritableFile {
 public:
  File(MemoryFileSystem& files, NodePointer node) : files_(files), node_(std::move(node)) {}

  absl::Status Append(absl::string_view bytes) override {
    const std::lock_guard lock(files_.mutex_);
    const absl::Status status = files_.CountCall();
    node_->bytes.append(bytes.data(), status.ok() ? bytes.size() : bytes.size() / 2);
    return status;
  }

  absl::Status Close() override {
    const std::lock_guard lock(files_.mutex_);
    return files_.CountCall();
  }

 private:
  MemoryFileSystem& files_;
  const NodePointer node_;
};

class MemoryFileSystem::HeldLock : public FolderLock {
 public:
  HeldLock(MemoryFileSystem& files, NodePointer node) : files_(files), node_(std::move(node)) {
    ++node_->locks;
  }
  ~HeldLock() override {
    const std::lock_guard lock(files_.mutex_);
    --node_->locks;
  }

 private:
  MemoryFileSystem& files_;
  const NodePointer node_;
};

void MemoryFileSystem::FailCall(int64_t number, bool for_good) {
  const std::lock_guard lock(mutex_);
  calls_before_failure_ = number;
  for_good_ = for_good;
  has_failed_ = false;
}

bool MemoryFileSystem::has_failed() {
  const std::lock_guard lock(mutex_);
  return has_failed_;
}

void MemoryFileSystem::CutPower(Names names) {
  const std::lock_guard lock(mutex_);
  Revert(*root_, names);
}

void MemoryFileSystem::Revert(Node& node, Names names) {
  node.bytes = node.synced_bytes;
  if (names == Names::kOnlyMetadataKept && node.entries.count(kMetadataName) > 0) {
    node.synced_entries[kMetadataName] = node.entries[kMetadataName];
  }
  if (names != Names::kKept) node.entries = node.synced_entries;
  for (const auto& entry : node.entries) Revert(*entry.second, names);
}

std::string& MemoryFileSystem::Bytes(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return Find(path).value()->bytes;
}

absl::Status MemoryFileSystem::CountCall() {
  if (calls_before_failure_-- != 0 && !(has_failed_ && for_good_)) return absl::OkStatus();
  has_failed_ = true;
  return absl::ResourceExhaustedError("No space left on device");
}

absl::StatusOr<MemoryFileSystem::NodePointer> MemoryFileSystem::Find(const std::string& path) {
  NodePointer node = root_;
  for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const auto entry = node->entries.find(std::string(name));
    if (entry == node->entries.end()) return absl::NotFoundError(path);
    node = entry->second;
  }
  return node;
}

absl::StatusOr<MemoryFileSystem::NodePointer> MemoryFileSystem::CountAndFind(
    const std::string& path) {
  TDB_RETURN_IF_ERROR(CountCall());
  return Find(path);
}

absl::StatusOr<FileStat> MemoryFileSystem::Stat(const std::string& path) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(path));
  return FileStat{static_cast<int64_t>(node->bytes.size()), 0, node->is_folder,
                  reinterpret_cast<uintptr_t>(node.get())};
}

absl::StatusOr<std::vector<std::string>> MemoryFileSystem::List(const std::string& folder) {
  const std::lock_guard lock(mutex_);
  TDB_RETURN_IF_ERROR(CountCall());
  std::vector<std::string> names;
  if (const absl::StatusOr<NodePointer> node = Find(folder); node.ok()) {
    for (const auto& entry : (*node)->entries) names.push_back(entry.first);
  }
  return names;
}

absl::Status MemoryFileSystem::Read(const std::string& path, int64_t offset, absl::Span<char> out) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(path));
  if (offset + out.size() > node->bytes.size()) return EndsEarlyError(path);
  node->bytes.copy(out.data(), out.size(), offset);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<MappedFile>> MemoryFileSystem::Map(const std::string& path) {
  return nullptr;
}

absl::StatusOr<std::unique_ptr<WritableFile>> MemoryFileSystem::Create(const std::string& path) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer folder, CountAndFind(ParentPath(path)));
  return std::make_unique<File>(*this, folder->entries[BaseName(path)] = std::make_shared<Node>());
}

absl::StatusOr<std::unique_ptr<WritableFile>> MemoryFileSystem::Append(const std::string& path) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(path));
  return std::make_unique<File>(*this, node);
}

absl::Status MemoryFileSystem::Sync(absl::Span<const std::string> paths) {
  const std::lock_guard lock(mutex_);
  for (const std::string& path : paths) {
    TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(path));
    node->synced_bytes = node->bytes;
    node->synced_entries = node->entries;
  }
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::CreateFolder(const std::string& path) {
  const std::lock_guard lock(mutex_);
  TDB_RETURN_IF_ERROR(CountCall());
  const std::vector<std::string> names = absl::StrSplit(path, '/', absl::SkipEmpty());
  NodePointer node = root_;
  for (const std::string& name : names) {
    if (node->entries.count(name) == 0) {
      node->entries[name] = std::make_shared<Node>(Node{true});
      if (&name != &names.back()) node->synced_entries[name] = node->entries[name];
    }
    node = node->entries[name];
  }
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Rename(const std::string& from, const std::string& to,
                                      bool replace) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(from));
  if (!replace && Find(to).ok()) return absl::AlreadyExistsError(to);
  TDB_ASSIGN_OR_RETURN(const NodePointer folder, Find(ParentPath(to)));
  folder->entries[BaseName(to)] = node;
  (*Find(ParentPath(from)))->entries.erase(BaseName(from));
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Remove(const std::string& path) {
  const std::lock_guard lock(mutex_);
  TDB_RETURN_IF_ERROR(CountCall());
  if (const absl::StatusOr<NodePointer> node = Find(path); node.ok() && (*node)->entries.empty()) {
    (*Find(ParentPath(path)))->entries.erase(BaseName(path));
  }
  return absl::OkStatus();
}

// Tests never have two writers wait for each other, so no lock waits.
absl::StatusOr<std::unique_ptr<FolderLock>> MemoryFileSystem::Lock(const std::string& folder,
                                                                   LockMode mode) {
  const std::lock_guard lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const NodePointer node, CountAndFind(folder));
  if (mode == LockMode::kExclusiveOrFail && node->locks > 0) return InUseError(folder);
  return std::make_unique<HeldLock>(*this, node);
}

}  // namespace tf_databuf
