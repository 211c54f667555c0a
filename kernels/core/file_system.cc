#include "kernels/core/file_system.h"

#include <random>

#include "absl/strings/match.h"
#include "kernels/core/object_store.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::Status WriteFile(FileSystem& files, const std::string& path, absl::string_view contents) {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, files.Create(path));
  TDB_RETURN_IF_ERROR(file->Append(contents));
  TDB_RETURN_IF_ERROR(file->Close());
  return files.Sync({path});
}

}  // namespace

std::string JoinPath(absl::string_view folder, absl::string_view name) {
  return absl::StrCat(folder, absl::EndsWith(folder, "/") ? "" : "/", name);
}

std::string ParentPath(absl::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == path.npos ? "." : std::string(path.substr(0, slash == 0 ? 1 : slash));
}

absl::StatusOr<bool> Exists(FileSystem& files, const std::string& path) {
  const absl::Status status = files.Stat(path).status();
  if (status.ok() || absl::IsNotFound(status)) return status.ok();
  return status;
}

absl::StatusOr<std::string> ReadFile(FileSystem& files, const std::string& path,
                                     int64_t max_bytes) {
  if (auto* store = dynamic_cast<ObjectStore*>(&files)) return store->Get(path, max_bytes);
  // A file that is replaced between the two calls is read again.
  for (int attempt = 0;; ++attempt) {
    TDB_ASSIGN_OR_RETURN(const FileStat before, files.Stat(path));
    if (before.size > max_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat(path, " has ", before.size, " bytes, and the limit is ", max_bytes, "."));
    }
    std::string contents(before.size, '\0');
    const absl::Status status = files.Read(path, 0, absl::MakeSpan(contents));
    TDB_ASSIGN_OR_RETURN(const FileStat after, files.Stat(path));
    if (before == after || attempt == 3) {
      TDB_RETURN_IF_ERROR(status);
      return contents;
    }
  }
}

absl::Status Publish(FileSystem& files, const std::string& path, absl::string_view contents,
                     bool replace) {
  if (auto* store = dynamic_cast<ObjectStore*>(&files)) return store->Put(path, contents, replace);
  if (files.is_object_store()) {
    TDB_ASSIGN_OR_RETURN(const bool taken, replace ? false : Exists(files, path));
    return taken ? absl::AlreadyExistsError(path) : WriteFile(files, path, contents);
  }
  const std::string temporary = absl::StrCat(path, "-tmp-", UniqueName());
  absl::Status status = WriteFile(files, temporary, contents);
  if (status.ok()) status = files.Rename(temporary, path, replace);
  if (status.ok()) return files.Sync({ParentPath(path)});
  files.Remove(temporary).IgnoreError();
  return status;
}

std::string UniqueName() {
  std::random_device entropy;
  return absl::StrCat(absl::Hex(entropy(), absl::kZeroPad8), absl::Hex(entropy(), absl::kZeroPad8));
}

}  // namespace tf_databuf
