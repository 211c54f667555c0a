// Compares the source files as they are now with what a snapshot has recorded of them.

#ifndef KERNELS_SNAPSHOT_KEY_SOURCE_CHECK_H_
#define KERNELS_SNAPSHOT_KEY_SOURCE_CHECK_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/interruption.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/key/sources.h"

namespace tf_databuf {

absl::StatusOr<SourceScan> ScanSources(const std::vector<std::string>& names,
                                       const Interruption& interruption);

// The sources that are known before a pass, and so are part of the folder's name.
class KnownSources {
 public:
  // `declared` holds files, folders and patterns, and `root` the snapshots.
  static absl::StatusOr<KnownSources> Of(std::vector<std::string> files,
                                         const std::set<std::string>& declared,
                                         const std::string& root, const Interruption& interruption);

  bool any_missing() const { return scan_.any_missing() || !FirstWithoutFiles().empty(); }

  // Whether all that is not missing is as `then` has it.
  absl::StatusOr<bool> Match(const Ingredients& then);

  // Puts them into `now`. Something declared that has no files is NotFound.
  absl::Status Record(Ingredients& now);

 private:
  KnownSources(SourceScan scan, Listings declared)
      : scan_(std::move(scan)), declared_(std::move(declared)) {}

  std::string FirstWithoutFiles() const;

  SourceScan scan_;
  Listings declared_;
};

// What has changed, such as "rows.txt changed", or "". The files in `expected` count as new
// unless they were found or are missing.
absl::StatusOr<std::string> ChangeIn(const FoundSources& found, std::vector<std::string> expected,
                                     const std::string& root, const Interruption& interruption);

// Likewise, but a pattern may match other files by now.
absl::StatusOr<std::string> ChangeIn(const SourceFiles& found, std::vector<std::string> expected,
                                     const Interruption& interruption);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_SOURCE_CHECK_H_
