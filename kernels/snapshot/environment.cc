#include "kernels/snapshot/environment.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/strip.h"
#include "kernels/core/cloud/cloud_file_system.h"
#include "kernels/core/cloud/routes.h"
#include "kernels/core/errors.h"
#include "kernels/core/local_file_system.h"
#include "kernels/core/per_process.h"
#include "kernels/core/snapshot/open_tables.h"
#include "kernels/core/status.h"
#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/platform/threadpool.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

bool IsUrl(absl::string_view path) {
  const size_t colon = path.find("://");
  return colon != path.npos && path.find('/') > colon;
}

// Not every file system's messages say which file they are about.
absl::Status Naming(const std::string& path, const absl::Status& status) {
  if (status.ok()) return status;
  return FileSystemError(status.code(), absl::StrCat(path, ": ", status.message()));
}

class EnvFile : public WritableFile {
 public:
  EnvFile(std::string path, std::unique_ptr<tf::WritableFile> file)
      : path_(std::move(path)), file_(std::move(file)) {}

  absl::Status Append(absl::string_view bytes) override {
    return Naming(path_, file_->Append(bytes));
  }
  absl::Status Close() override { return Naming(path_, file_->Close()); }

 private:
  const std::string path_;
  const std::unique_ptr<tf::WritableFile> file_;
};

class EnvFileSystem : public FileSystem {
 public:
  explicit EnvFileSystem(bool is_object_store) : is_object_store_(is_object_store) {}

  bool is_object_store() const override { return is_object_store_; }

  absl::StatusOr<FileStat> Stat(const std::string& path) override {
    tf::FileStatistics info;
    TDB_RETURN_IF_ERROR(Naming(path, env_.Stat(path, &info)));
    return FileStat{info.length, info.mtime_nsec, info.is_directory};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    const absl::Status status = env_.GetChildren(folder, &names);
    if (!status.ok() && !absl::IsNotFound(status)) return Naming(folder, status);
    for (std::string& name : names) name.resize(std::min(name.find('/'), name.size()));
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
    if (!names.empty() && names[0].empty()) names.erase(names.begin());
    return names;
  }

  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override {
    if (out.empty()) return absl::OkStatus();
    std::unique_ptr<tf::RandomAccessFile> file;
    TDB_RETURN_IF_ERROR(Naming(path, env_.NewRandomAccessFile(path, &file)));
    absl::string_view got;
    // Its replacement is missing from older TensorFlow versions.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    const absl::Status status = file->Read(offset, out.size(), &got, out.data());
#pragma GCC diagnostic pop
    if (got.size() != out.size()) {
      if (!status.ok() && !absl::IsOutOfRange(status)) return Naming(path, status);
      // OutOfRange is also what some errors of the system become.
      TDB_ASSIGN_OR_RETURN(const FileStat info, Stat(path));
      const bool ends_early = info.size - offset < static_cast<int64_t>(out.size());
      return ends_early ? EndsEarlyError(path)
                        : Naming(path, absl::UnknownError(
                                           absl::StrCat("a read came short. ", status.message())));
    }
    if (got.data() != out.data()) std::memcpy(out.data(), got.data(), got.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) override {
    return nullptr;
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    if (!is_object_store_) TDB_RETURN_IF_ERROR(Remove(path));
    std::unique_ptr<tf::WritableFile> file;
    TDB_RETURN_IF_ERROR(Naming(path, env_.NewWritableFile(path, &file)));
    return std::make_unique<EnvFile>(path, std::move(file));
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Append(const std::string& path) override {
    std::unique_ptr<tf::WritableFile> file;
    TDB_RETURN_IF_ERROR(Naming(path, env_.NewAppendableFile(path, &file)));
    return std::make_unique<EnvFile>(path, std::move(file));
  }

  // A remote file is durable once it is closed.
  absl::Status Sync(absl::Span<const std::string> paths) override { return absl::OkStatus(); }

  absl::Status CreateFolder(const std::string& path) override {
    return is_object_store_ ? absl::OkStatus() : Naming(path, env_.RecursivelyCreateDir(path));
  }

  absl::Status Rename(const std::string& from, const std::string& to, bool replace) override {
    // ram:// takes any name that another begins with, as `from` may, for a folder.
    const absl::StatusOr<FileStat> old = Stat(to);
    if (!replace && MayPass(old.status())) return old.status();
    if (!replace && old.ok() && !old->is_folder) return absl::AlreadyExistsError(to);
    return Naming(to, env_.RenameFile(from, to));
  }

  absl::Status Remove(const std::string& path) override {
    const absl::StatusOr<FileStat> info = Stat(path);
    if (!info.ok()) return absl::IsNotFound(info.status()) ? absl::OkStatus() : info.status();
    if (!info->is_folder) return Naming(path, env_.DeleteFile(path));
    TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, List(path));
    if (names.empty()) env_.DeleteDir(path).IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder,
                                                   LockMode mode) override {
    return nullptr;
  }

 private:
  tf::Env& env_ = *tf::Env::Default();
  const bool is_object_store_;
};

class Pool : public Executor {
 public:
  Pool(const char* name, int threads) : name_(name), threads_(threads) {}

  int num_threads() const override { return threads_; }
  void Schedule(std::function<void()> task) override {
    const auto start = [this] {
      return tf::thread::ThreadPool(tf::Env::Default(), {}, name_, threads_, false);
    };
    pool_.Get(start).Schedule(std::move(task));
  }
  Executor& ForComputing() override { return SharedExecutor(); }

 private:
  const char* const name_;
  const int threads_;
  PerProcess<tf::thread::ThreadPool> pool_;
};

}  // namespace

FileSystem& FileSystemFor(absl::string_view path) {
  static FileSystem* const object_store = new EnvFileSystem(true);
  static FileSystem* const other = new EnvFileSystem(false);
  if (!IsUrl(path)) return LocalFileSystem();
  if (RouteOf(path) != nullptr) return CloudFileSystem();
  const absl::string_view scheme = path.substr(0, path.find(':'));
  return scheme == "s3" || scheme == "gs" || scheme == "az" ? *object_store : *other;
}

Executor& SharedExecutor() {
  static Executor* const pool = new Pool("databuf", tf::port::MaxParallelism());
  return *pool;
}

Executor& ExecutorFor(absl::string_view path) {
  if (!IsUrl(path)) return SharedExecutor();
  static Executor* const pool = new Pool("databuf_io", std::max(64, tf::port::MaxParallelism()));
  return *pool;
}

std::shared_ptr<OpenTables> OpenTablesFor(const std::string& path) {
  return OpenTables::For(FileSystemFor(path), ExecutorFor(path), path);
}

}  // namespace tf_databuf
