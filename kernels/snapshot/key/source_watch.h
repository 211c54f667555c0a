// Collects the source files that come to light only while a snapshot is written.

#ifndef KERNELS_SNAPSHOT_KEY_SOURCE_WATCH_H_
#define KERNELS_SNAPSHOT_KEY_SOURCE_WATCH_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/mutex.h"

namespace tf_databuf {

// One for each writing pass. A file is hashed when it is first opened, so the record is of what
// the pass read. Thread-safe.
class SourceWatch {
 public:
  // The numbers are also in tf_databuf/snapshots/python_files.py.
  enum class Access {
    kRead = 0,
    kMayWrite = 1,
    kWrite = 2,         // The file is the pass's own work, and no source.
    kList = 3,          // Of a pattern.
    kStartProcess = 4,  // Whose files nobody reports.
  };

  struct Options {
    std::set<std::string> tokens;  // Of the pipeline's Python functions.
    std::string root;              // Of the snapshots.
    bool warn_of_processes = true;
  };

  // Hears of the functions' files until it is destroyed. `so_far` is of a pass that it continues.
  static std::shared_ptr<SourceWatch> Begin(Options options, const FoundSources& so_far);

  // The watches of any of `tokens`; for none, all of them.
  static std::vector<std::shared_ptr<SourceWatch>> Of(const std::set<std::string>& tokens);

  void Note(Access access, const std::string& name);

  // Notes what a stored snapshot was made from, whose functions do not run when it is read.
  void NoteAll(const FoundSources& found);

  // Notes which files a name or a pattern stands for, and each of them.
  void NotePattern(const std::string& pattern);

  // A file that the pass reads if it is there at the start, and otherwise may write.
  void NoteCache(const std::string& name, bool at_start);

  absl::StatusOr<FoundSources> Found();

 private:
  struct Entry {
    std::optional<SourceFile> file;  // None until it is hashed.
    bool may_be_own = false;         // If it changes, that is taken for the pass's doing.
  };

  explicit SourceWatch(Options options);

  std::string Spelling(const std::string& name) const;
  void NoteFile(const std::string& name, bool may_be_own);
  absl::Status Hash(const std::string& name);
  absl::Status List(const std::string& pattern);
  absl::Status DropIfChanged(const std::string& name, const SourceFile& file);

  const Options options_;
  const std::string folder_;  // The current one at the start.
  const int64_t start_nanos_;

  Mutex mutex_;
  std::map<std::string, Entry> files_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> written_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> caches_ ABSL_GUARDED_BY(mutex_);
  Listings listings_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> required_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // After it the record is incomplete.
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_SOURCE_WATCH_H_
