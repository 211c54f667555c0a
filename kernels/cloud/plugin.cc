// CloudFileSystem() as a file system of TensorFlow's, for checkpoints and tf.io.gfile, and what
// tf_databuf/cloud/ calls through ctypes. TensorFlow's C interface is the one that all its versions
// share.

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/core/cloud/cloud_file_system.h"
#include "kernels/core/cloud/patience.h"
#include "kernels/core/cloud/routes.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "tensorflow/c/experimental/filesystem/filesystem_interface.h"

namespace tf_databuf {
namespace {

std::string& OfferedScheme() {
  static auto* const scheme = new std::string;
  return *scheme;
}

bool Report(const absl::Status& outcome, TF_Status* status) {
  TF_SetStatus(status, static_cast<TF_Code>(outcome.code()),
               std::string(outcome.message()).c_str());
  return outcome.ok();
}

template <typename T>
T* AllocateZeroed(size_t count = 1) {
  return static_cast<T*>(std::calloc(std::max<size_t>(count, 1), sizeof(T)));
}

// TensorFlow reads in small pieces, so it fetches ahead, and further while reads follow each other.
class Download {
 public:
  Download(std::string url, uint64_t size) : url_(std::move(url)), size_(size) {}

  // How many bytes there were.
  absl::StatusOr<size_t> Read(uint64_t offset, size_t wanted, char* out) {
    const size_t count = std::min<uint64_t>(wanted, size_ - std::min(offset, size_));
    if (count == 0 || count >= kMostAhead) {
      TDB_RETURN_IF_ERROR(CloudFileSystem().Read(url_, offset, {out, count}));
      return count;
    }
    MutexLock lock(mutex_);
    const uint64_t end = start_ + held_.size();
    if (offset < start_ || offset + count > end) {
      const size_t ahead = offset >= start_ && offset <= end ? 4 * held_.size() : 0;
      const size_t size = std::max(count, std::clamp(ahead, kLeastAhead, kMostAhead));
      std::string fetched(std::min<uint64_t>(size, size_ - offset), '\0');
      TDB_RETURN_IF_ERROR(CloudFileSystem().Read(url_, offset, absl::MakeSpan(fetched)));
      held_ = std::move(fetched);
      start_ = offset;
    }
    return held_.copy(out, count, offset - start_);
  }

 private:
  static constexpr size_t kLeastAhead = 256 << 10;
  static constexpr size_t kMostAhead = 16 << 20;

  const std::string url_;
  const uint64_t size_;
  Mutex mutex_;
  uint64_t start_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string held_ ABSL_GUARDED_BY(mutex_);
};

void OpenDownload(const TF_Filesystem*, const char* path, TF_RandomAccessFile* file,
                  TF_Status* status) {
  const absl::StatusOr<FileStat> found = CloudFileSystem().Stat(path);
  if (!Report(found.status(), status)) return;
  file->plugin_file = new Download{path, static_cast<uint64_t>(found->size)};
}

int64_t ReadAt(const TF_RandomAccessFile* file, uint64_t offset, size_t wanted, char* out,
               TF_Status* status) {
  const absl::StatusOr<size_t> count =
      static_cast<Download*>(file->plugin_file)->Read(offset, wanted, out);
  if (!Report(count.status(), status)) return 0;
  if (*count < wanted) Report(absl::OutOfRangeError("The object ends here."), status);
  return *count;
}

// Logs are read while they grow, and a kill does not close them. Only an upload that ends shows
// anything, so a flush ends it, and the next begins with all that the object holds.
struct Output {
  absl::Status Append(absl::string_view bytes) {
    if (upload == nullptr) {
      TDB_ASSIGN_OR_RETURN(upload, CloudFileSystem().Append(url));
    }
    TDB_RETURN_IF_ERROR(upload->Append(bytes));
    size += bytes.size();
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (upload != nullptr) TDB_RETURN_IF_ERROR(upload->Close());
    upload.reset();
    return absl::OkStatus();
  }

  const std::string url;
  std::unique_ptr<WritableFile> upload;
  int64_t size;
};

Output& OutputOf(const TF_WritableFile* file) { return *static_cast<Output*>(file->plugin_file); }

absl::Status OpenOutput(const std::string& url, bool appends, TF_WritableFile* file) {
  FileSystem& files = CloudFileSystem();
  const int64_t size = appends ? files.Stat(url).value_or(FileStat()).size : 0;
  TDB_ASSIGN_OR_RETURN(auto opened, appends ? files.Append(url) : files.Create(url));
  file->plugin_file = new Output{url, std::move(opened), size};
  return absl::OkStatus();
}

TF_RandomAccessFileOps* DownloadOps() {
  auto* const ops = AllocateZeroed<TF_RandomAccessFileOps>();
  ops->cleanup = [](auto* file) { delete static_cast<Download*>(file->plugin_file); };
  ops->read = ReadAt;
  return ops;
}

TF_WritableFileOps* OutputOps() {
  auto* const ops = AllocateZeroed<TF_WritableFileOps>();
  // TensorFlow's users count on a file that is dropped being closed.
  ops->cleanup = [](auto* file) {
    OutputOf(file).Flush().IgnoreError();
    delete &OutputOf(file);
  };
  ops->append = [](auto* file, const char* bytes, size_t size, TF_Status* status) {
    Report(OutputOf(file).Append({bytes, size}), status);
  };
  ops->tell = [](auto* file, TF_Status*) { return OutputOf(file).size; };
  ops->flush = ops->sync =
      ops->close = [](auto* file, TF_Status* status) { Report(OutputOf(file).Flush(), status); };
  return ops;
}

void Stat(const TF_Filesystem*, const char* path, TF_FileStatistics* out, TF_Status* status) {
  const absl::StatusOr<FileStat> found = CloudFileSystem().Stat(path);
  if (Report(found.status(), status)) *out = {found->size, found->modified_nanos, found->is_folder};
}

int HandOver(const std::vector<std::string>& names, char*** out) {
  *out = AllocateZeroed<char*>(names.size());
  for (size_t i = 0; i < names.size(); ++i) (*out)[i] = strdup(names[i].c_str());
  return names.size();
}

int List(const TF_Filesystem*, const char* path, char*** out, TF_Status* status) {
  const absl::StatusOr<std::vector<std::string>> names = CloudFileSystem().List(path);
  return Report(names.status(), status) ? HandOver(*names, out) : -1;
}

// Wildcards before `from` are part of a name. TensorFlow's own way would ask about every file.
absl::Status AddMatches(const std::string& pattern, size_t from, std::vector<std::string>* out) {
  const size_t wild = pattern.find_first_of("*?[\\", from);
  if (wild == pattern.npos) {
    TDB_ASSIGN_OR_RETURN(const bool exists, Exists(CloudFileSystem(), pattern));
    if (exists) out->push_back(pattern);
    return absl::OkStatus();
  }
  const size_t start = pattern.rfind('/', wild) + 1;
  const size_t end = std::min(pattern.find('/', wild), pattern.size());
  const std::string folder = pattern.substr(0, start), part = pattern.substr(start, end - start);
  TDB_ASSIGN_OR_RETURN(const auto names, CloudFileSystem().List(folder));
  for (const std::string& name : names) {
    if (fnmatch(part.c_str(), name.c_str(), 0) != 0) continue;
    if (end == pattern.size()) {
      out->push_back(folder + name);
    } else {
      TDB_RETURN_IF_ERROR(
          AddMatches(folder + name + pattern.substr(end), start + name.size(), out));
    }
  }
  return absl::OkStatus();
}

int Match(const TF_Filesystem*, const char* pattern, char*** out, TF_Status* status) {
  std::vector<std::string> matches;
  return Report(AddMatches(pattern, 0, &matches), status) ? HandOver(matches, out) : -1;
}

TF_FilesystemOps* FileSystemOps() {
  auto* const ops = AllocateZeroed<TF_FilesystemOps>();
  ops->init = [](auto*, TF_Status*) {};
  ops->cleanup = [](auto*) {};
  ops->translate_name = [](auto*, const char* url) { return strdup(url); };
  ops->new_random_access_file = OpenDownload;
  ops->new_writable_file = [](auto*, const char* path, auto* file, TF_Status* status) {
    Report(OpenOutput(path, /*appends=*/false, file), status);
  };
  ops->new_appendable_file = [](auto*, const char* path, auto* file, TF_Status* status) {
    Report(OpenOutput(path, /*appends=*/true, file), status);
  };
  ops->create_dir = ops->recursively_create_dir = ops->delete_dir = [](auto*, auto*, auto*) {};
  ops->delete_file = [](auto*, const char* path, TF_Status* status) {
    Report(CloudFileSystem().Remove(path), status);
  };
  ops->rename_file = [](auto*, const char* from, const char* to, TF_Status* status) {
    Report(CloudFileSystem().Rename(from, to, /*replace=*/true), status);
  };
  ops->path_exists = [](auto*, const char* path, TF_Status* status) {
    Report(CloudFileSystem().Stat(path).status(), status);
  };
  ops->stat = Stat;
  ops->get_children = List;
  ops->get_matching_paths = Match;
  return ops;
}

}  // namespace
}  // namespace tf_databuf

extern "C" {

bool tf_databuf_add_route(const char* json) { return tf_databuf::AddRoute(json); }

void tf_databuf_give_up_on_rows() { tf_databuf::GiveUpOnRows(); }

// Names the scheme that the next TF_InitPlugin() takes.
void tf_databuf_offer_scheme(const char* scheme) { tf_databuf::OfferedScheme() = scheme; }

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = std::malloc;
  info->plugin_memory_free = std::free;
  info->num_schemes = 1;
  info->ops = tf_databuf::AllocateZeroed<TF_FilesystemPluginOps>();
  TF_SetFilesystemVersionMetadata(info->ops);
  info->ops->scheme = strdup(tf_databuf::OfferedScheme().c_str());
  info->ops->filesystem_ops = tf_databuf::FileSystemOps();
  info->ops->random_access_file_ops = tf_databuf::DownloadOps();
  info->ops->writable_file_ops = tf_databuf::OutputOps();
}
}
