// Looks among the finished snapshots under a root for one that is not stale.

#ifndef KERNELS_SNAPSHOT_KEY_LOOKUP_H_
#define KERNELS_SNAPSHOT_KEY_LOOKUP_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/interruption.h"
#include "kernels/core/json.h"
#include "kernels/core/key/ingredients.h"

namespace tf_databuf {

struct ResolvedKey {
  std::string name;  // "<pipeline part>-<sources part>", or a given name.
  Json::Value ingredients;
  bool finished = false;   // Whether the lookup saw it so.
  std::string stale_name;  // A snapshot that would serve but for `change` in the files it found.
  std::string change;
};

struct Search {
  std::string root;
  // The first parts of the names that may serve. A new snapshot gets the last.
  std::vector<std::string> pipelines;
  // Without it no source is touched, and the newest snapshot serves.
  bool check_sources = true;
  std::vector<std::string> files;
  std::set<std::string> declared;
  std::vector<std::string> caches;
  bool finds_sources = false;  // Whether a pass may find more.
};

// Names the folder to read or, with the ingredients `now` and its sources, the one to write.
absl::StatusOr<ResolvedKey> LookUp(const Search& search, Ingredients now,
                                   const Interruption& interruption);

// How `key` differs from the nearest finished snapshot under `root`, as a line for the log. Empty
// if there is none.
std::string ExplainWrite(const std::string& root, const ResolvedKey& key);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_LOOKUP_H_
