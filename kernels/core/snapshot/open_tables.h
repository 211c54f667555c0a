// Shares open tables, so that a new epoch or a rewritten dataset checks no block a second time.

#ifndef KERNELS_CORE_SNAPSHOT_OPEN_TABLES_H_
#define KERNELS_CORE_SNAPSHOT_OPEN_TABLES_H_

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "kernels/core/per_process.h"
#include "kernels/core/snapshot/table.h"

namespace tf_databuf {

// The tables that are open at or below one path. They close when its last user lets go of
// this. Thread-safe.
class OpenTables {
 public:
  // How hard to look for files that changed since a table last checked them.
  enum class Check { kEveryFile, kSomeFiles };

  OpenTables(FileSystem& files, Executor& executor) : files_(files), executor_(executor) {}

  // All users of `path` in this process get the same.
  static std::shared_ptr<OpenTables> For(FileSystem& files, Executor& executor,
                                         const std::string& path);

  // The snapshot in `folder` as it is now, or null if none has been finished there.
  absl::StatusOr<std::shared_ptr<Table>> Find(const std::string& folder,
                                              const TableOptions& options = {},
                                              Check check = Check::kEveryFile);

  // Like Find(), but a missing snapshot is an error, as is one without the given `identity`.
  absl::StatusOr<std::shared_ptr<Table>> Open(const std::string& folder, absl::string_view identity,
                                              const TableOptions& options = {},
                                              Check check = Check::kEveryFile);

 private:
  using Key = std::tuple<std::optional<std::vector<int>>, int64_t, bool, int64_t, std::string>;
  struct Entry {
    FileStat metadata_stat;
    std::shared_ptr<const Metadata> metadata;
    std::map<Key, std::shared_ptr<Table>> tables;
  };
  struct Folders {
    Mutex mutex;
    std::map<std::string, Entry> entries ABSL_GUARDED_BY(mutex);
  };

  FileSystem& files_;
  Executor& executor_;
  PerProcess<Folders> folders_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_OPEN_TABLES_H_
