// Finds the files that a folder or a pattern stands for.

#ifndef KERNELS_CORE_KEY_PATTERNS_H_
#define KERNELS_CORE_KEY_PATTERNS_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/interruption.h"

namespace tf_databuf {

// Patterns are those of Python's glob: `*`, `?`, `[a-z]`, and `**` for any depth of folders. Only
// a dot matches a leading dot. A name also matches itself, whatever it contains.
//
// No wildcard or folder leads to the snapshots in `root` or to Python's bytecode, which running a
// pipeline adds to.
class Patterns {
 public:
  using Paths = std::set<std::string>;

  Patterns(FileSystem& files, std::string root, const Interruption& interruption);

  // The files and folders that match.
  absl::StatusOr<Paths> Match(const std::string& pattern) const;

  // The files that match, and all files below the folders that do.
  absl::StatusOr<Paths> FilesOf(const std::string& pattern) const;

 private:
  absl::StatusOr<Paths> Descend(const Paths& folders, const std::string& part) const;
  absl::StatusOr<std::vector<std::string>> NamesIn(const std::string& folder) const;
  // Adds `path` and all below it to `folders` and `files`. A link back to `above` is not followed.
  absl::Status Walk(const std::string& path, bool hidden, Paths& above, Paths& folders,
                    Paths& files) const;

  FileSystem& files_;
  const std::string root_;
  const Interruption interruption_;
};

// A local path that is absolute and has no links. A URL or a missing path stays as it is.
std::string RealPath(const std::string& path);

// Of which paths there are; empty for none.
std::string ListingDigest(const Patterns::Paths& paths);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_PATTERNS_H_
