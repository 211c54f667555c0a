#include "kernels/snapshot/key/lookup.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "kernels/core/errors.h"
#include "kernels/core/key/difference.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/key/source_check.h"

namespace tf_databuf {
namespace {

constexpr size_t kMaxSnapshotsCompared = 200;

struct Finished {
  std::string name;
  int64_t created_micros;
  Json::Value ingredients;
};

// The newest comes first. `unreadable` gets the error of one that had to be left out.
absl::StatusOr<std::vector<Finished>> FinishedSnapshots(const std::string& root,
                                                        absl::string_view prefix,
                                                        absl::Status& unreadable) {
  FileSystem& files = FileSystemFor(root);
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(root));
  std::vector<Finished> all;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, prefix) || absl::StrContains(name, "-tmp-")) continue;
    if (prefix.empty() && all.size() == kMaxSnapshotsCompared) break;
    absl::StatusOr<std::optional<Metadata>> read = ReadMetadata(files, JoinPath(root, name));
    unreadable.Update(read.status());
    if (read.ok() && read->has_value() && (*read)->finished) {
      all.push_back({name, (*read)->created_micros, std::move((*read)->ingredients)});
    }
  }
  std::stable_sort(all.begin(), all.end(), [](const Finished& a, const Finished& b) {
    return a.created_micros > b.created_micros;
  });
  return all;
}

std::string Notice(const std::string& root, const ResolvedKey& key, const std::string& other,
                   const std::string& line) {
  return absl::StrCat("Writing snapshot ", Printable(JoinPath(root, key.name)), ". Compared with ",
                      Printable(other), ": ", line, ".");
}

}  // namespace

absl::StatusOr<ResolvedKey> LookUp(const Search& search, Ingredients now,
                                   const Interruption& interruption) {
  std::optional<KnownSources> known;
  if (search.check_sources) {
    TDB_ASSIGN_OR_RETURN(
        known, KnownSources::Of(search.files, search.declared, search.root, interruption));
  }
  ResolvedKey key;
  std::set<std::string> stale;
  const bool has_sources =
      !search.files.empty() || !search.declared.empty() || search.finds_sources;
  for (const std::string& pipeline : search.pipelines) {
    if (!has_sources && pipeline == search.pipelines.back()) break;  // Only one name can serve.
    absl::Status unreadable;
    TDB_ASSIGN_OR_RETURN(auto candidates,
                         FinishedSnapshots(search.root, pipeline + "-", unreadable));
    for (Finished& candidate : candidates) {
      // A given name may be the beginning of another.
      if (!EndsLikeAKey(candidate.name) || candidate.name.rfind('-') != pipeline.size()) continue;
      if (!known) return ResolvedKey{candidate.name, std::move(candidate.ingredients), true};
      const Ingredients then = Ingredients::FromJson(candidate.ingredients);
      TDB_ASSIGN_OR_RETURN(const bool matches, known->Match(then));
      if (!matches) continue;
      std::string change;
      if (then.found) {
        TDB_ASSIGN_OR_RETURN(change,
                             ChangeIn(*then.found, search.caches, search.root, interruption));
      }
      if (change.empty())
        return ResolvedKey{candidate.name, std::move(candidate.ingredients), true};
      if (stale.empty()) key = {"", {}, false, candidate.name, change};
      stale.insert(candidate.name);
    }
    // A passing fault must not lead to another name. Another user's snapshot is no such fault.
    if (MayPass(unreadable) && !absl::IsPermissionDenied(unreadable)) return unreadable;
    // Without all of the sources there is no telling that the unreadable one is not ours.
    if (!known || known->any_missing()) TDB_RETURN_IF_ERROR(unreadable);
  }
  if (known) TDB_RETURN_IF_ERROR(known->Record(now));
  key.ingredients = now.ToJson();
  // The name is needed before the pass has found anything. So it is the first that is free in a
  // sequence on which all writers agree.
  std::string part = now.SourcesPart();
  while (stale.count(key.name = absl::StrCat(search.pipelines.back(), "-", part)) > 0) {
    part = Digest().Add(part).Hex().substr(0, part.size());
  }
  return key;
}

std::string ExplainWrite(const std::string& root, const ResolvedKey& key) {
  if (!key.change.empty()) return Notice(root, key, key.stale_name, key.change);
  const Ingredients now = Ingredients::FromJson(key.ingredients);
  if (now.graph.empty() && now.declared.empty()) return "";
  std::optional<Difference> nearest;
  std::string nearest_name;
  // A snapshot of the same pipeline is nearer than any other.
  for (const std::string& prefix : {key.name.substr(0, key.name.rfind('-') + 1), std::string()}) {
    absl::Status unreadable;
    const auto others = FinishedSnapshots(root, prefix, unreadable);
    if (!others.ok()) break;
    for (const Finished& other : *others) {
      const Ingredients then = Ingredients::FromJson(other.ingredients);
      if (AreOfOtherRows(then, now)) continue;  // Nobody expects to find those.
      Difference difference = Compare(then, now);
      if (difference.line.empty() || (nearest && nearest->distance <= difference.distance))
        continue;
      nearest = std::move(difference);
      nearest_name = other.name;
    }
    if (nearest || now.graph.empty()) break;
  }
  if (!nearest) return "";
  const char* const remedy =
      " If that does not change the rows, give the object a key with tdb.keyed(object, key).";
  return Notice(root, key, nearest_name, nearest->line) + (nearest->blames_value ? remedy : "");
}

}  // namespace tf_databuf
