#include "kernels/snapshot/key/source_check.h"

#include <algorithm>

#include "kernels/core/key/difference.h"
#include "kernels/core/key/patterns.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"

namespace tf_databuf {

absl::StatusOr<SourceScan> ScanSources(const std::vector<std::string>& names,
                                       const Interruption& interruption) {
  return SourceScan::Of(names, FileSystemFor, ExecutorFor(names.empty() ? "" : names[0]),
                        interruption);
}

absl::StatusOr<KnownSources> KnownSources::Of(std::vector<std::string> files,
                                              const std::set<std::string>& declared,
                                              const std::string& root,
                                              const Interruption& interruption) {
  Listings listings;
  for (const std::string& pattern : declared) {
    const Patterns patterns(FileSystemFor(pattern), root, interruption);
    TDB_ASSIGN_OR_RETURN(const Patterns::Paths paths, patterns.FilesOf(pattern));
    listings[Printable(pattern)] = ListingDigest(paths);
    files.insert(files.end(), paths.begin(), paths.end());
  }
  std::sort(files.begin(), files.end());
  files.erase(std::unique(files.begin(), files.end()), files.end());
  TDB_ASSIGN_OR_RETURN(SourceScan scan, ScanSources(files, interruption));
  return KnownSources(std::move(scan), std::move(listings));
}

absl::StatusOr<bool> KnownSources::Match(const Ingredients& then) {
  const auto same = [](const auto& is, const auto& was) {
    return is.first == was.first && (is.second.empty() || is.second == was.second);
  };
  if (!std::equal(declared_.begin(), declared_.end(), then.declared.begin(), then.declared.end(),
                  same)) {
    return false;
  }
  const SourceFiles none;
  TDB_ASSIGN_OR_RETURN(const std::string changed,
                       scan_.FirstChange(then.sources ? *then.sources : none));
  return changed.empty();
}

absl::Status KnownSources::Record(Ingredients& now) {
  if (const std::string pattern = FirstWithoutFiles(); !pattern.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "The snapshot's sources name ", pattern,
        ", but there is no such file, no file in such a folder, and none that matches it."));
  }
  now.declared = declared_;
  TDB_ASSIGN_OR_RETURN(now.sources, scan_.Record());
  return absl::OkStatus();
}

std::string KnownSources::FirstWithoutFiles() const {
  for (const auto& [pattern, digest] : declared_) {
    if (digest.empty()) return pattern;
  }
  return "";
}

absl::StatusOr<std::string> ChangeIn(const FoundSources& found, std::vector<std::string> expected,
                                     const std::string& root, const Interruption& interruption) {
  for (const std::string& name : found.required) {
    const std::string path = FromPrintable(name);
    TDB_ASSIGN_OR_RETURN(const bool exists, Exists(FileSystemFor(path), path));
    if (!exists) return name + " is gone";
  }
  for (const auto& [name, digest] : found.listings) {
    const std::string pattern = FromPrintable(name);
    const Patterns patterns(FileSystemFor(pattern), root, interruption);
    TDB_ASSIGN_OR_RETURN(const Patterns::Paths paths, patterns.Match(pattern));
    if (!paths.empty() && ListingDigest(paths) != digest) return OtherMatches(name);
  }
  return ChangeIn(found.files, std::move(expected), interruption);
}

absl::StatusOr<std::string> ChangeIn(const SourceFiles& found, std::vector<std::string> expected,
                                     const Interruption& interruption) {
  for (const auto& [name, file] : found) expected.push_back(FromPrintable(name));
  TDB_ASSIGN_OR_RETURN(SourceScan scan, ScanSources(expected, interruption));
  TDB_ASSIGN_OR_RETURN(const std::string changed, scan.FirstChange(found));
  return changed.empty() ? "" : changed + " changed";
}

}  // namespace tf_databuf
