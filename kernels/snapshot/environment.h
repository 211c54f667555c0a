// The file systems and threads that stand behind core/ in a TensorFlow process.

#ifndef KERNELS_SNAPSHOT_ENVIRONMENT_H_
#define KERNELS_SNAPSHOT_ENVIRONMENT_H_

#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "kernels/core/executor.h"
#include "kernels/core/file_system.h"

namespace tf_databuf {

class OpenTables;

// The local file system for a plain path, and TensorFlow's for a URL such as gs:// or s3://.
FileSystem& FileSystemFor(absl::string_view path);

// A thread for each CPU.
Executor& SharedExecutor();

// SharedExecutor() for a plain path, and for a URL more threads, since they mostly wait.
Executor& ExecutorFor(absl::string_view path);

// All users of `path` in this process get the same.
std::shared_ptr<OpenTables> OpenTablesFor(const std::string& path);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_ENVIRONMENT_H_
