// Tells whether a pipeline's source files still hold what they held, reading few of them.

#ifndef KERNELS_CORE_KEY_SOURCES_H_
#define KERNELS_CORE_KEY_SOURCES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/executor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/interruption.h"
#include "kernels/core/key/ingredients.h"

namespace tf_databuf {

// The files as they are at one moment. Each is read at most once, and only when its size and
// stamp don't settle a question. Not thread-safe.
class SourceScan {
 public:
  using FileSystemOf = FileSystem& (*)(absl::string_view path);

  // Names of nothing, of folders and of pipes count as missing.
  static absl::StatusOr<SourceScan> Of(const std::vector<std::string>& names,
                                       FileSystemOf file_system_of, Executor& executor,
                                       const Interruption& interruption);

  bool any_missing() const { return any_missing_; }

  // The name of a file that is not missing and lacks the content that `recorded` gives, or "".
  absl::StatusOr<std::string> FirstChange(const SourceFiles& recorded);

  // Every file that is not missing.
  absl::StatusOr<SourceFiles> Record();

 private:
  struct Entry {
    std::string path;
    std::string name;       // Printable; empty if the file is missing.
    SourceFile file;        // Without a digest until it is known.
    bool was_read = false;  // Then `file` also has its place.
  };

  SourceScan(FileSystemOf file_system_of, Executor& executor, const Interruption& interruption)
      : file_system_of_(file_system_of), executor_(&executor), interruption_(interruption) {}

  absl::Status Stat(Entry& entry) const;
  absl::Status Read(Entry& entry) const;
  absl::Status ReadUnknown();

  FileSystemOf file_system_of_;
  Executor* executor_;
  Interruption interruption_;
  std::vector<Entry> entries_;
  bool any_missing_ = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_SOURCES_H_
