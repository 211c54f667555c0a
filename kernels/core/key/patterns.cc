#include "kernels/core/key/patterns.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// The current folder is "", so that what a relative pattern matches is spelled as in Python.
std::string Child(const std::string& folder, const std::string& name) {
  return absl::StrCat(folder, folder.empty() || folder.back() == '/' ? "" : "/", name);
}

std::string Spelled(const std::string& path) { return path.empty() ? "." : path; }

// Python's glob passes over these in silence too.
bool IsOutOfReach(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsPermissionDenied(status);
}

}  // namespace

Patterns::Patterns(FileSystem& files, std::string root, const Interruption& interruption)
    : files_(files), root_(RealPath(root)), interruption_(interruption) {}

absl::StatusOr<Patterns::Paths> Patterns::Match(const std::string& pattern) const {
  // Most are plain names, and an object store may refuse to list what lies above them.
  const absl::Status plain = files_.Stat(pattern).status();
  if (plain.ok()) return Paths{pattern};
  const size_t wildcard = pattern.find_first_of("*?[");
  if (wildcard == pattern.npos) {
    if (!IsOutOfReach(plain)) return plain;
    return Paths();
  }
  const size_t start = pattern.rfind('/', wildcard) + 1;
  const std::vector<std::string> parts =
      absl::StrSplit(pattern.substr(start), '/', absl::SkipEmpty());
  Paths paths = {pattern.substr(0, start)};
  for (const std::string& part : parts) {
    TDB_ASSIGN_OR_RETURN(paths, Descend(paths, part));
  }
  if (parts.back() == "**") return Descend(paths, "*");
  return paths;
}

absl::StatusOr<Patterns::Paths> Patterns::FilesOf(const std::string& pattern) const {
  TDB_ASSIGN_OR_RETURN(const Paths matches, Match(pattern));
  Paths above, folders, files;
  for (const std::string& match : matches) {
    TDB_RETURN_IF_ERROR(Walk(match, /*hidden=*/true, above, folders, files));
  }
  return files;
}

absl::StatusOr<Patterns::Paths> Patterns::Descend(const Paths& folders,
                                                  const std::string& part) const {
  Paths next, above, files;
  for (const std::string& folder : folders) {
    if (part == "**") {
      TDB_RETURN_IF_ERROR(Walk(folder, /*hidden=*/false, above, next, files));
    } else if (part == "." || part == "..") {
      next.insert(Child(folder, part));
    } else {
      TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(folder));
      for (const std::string& name : names) {
        if (name == part || fnmatch(part.c_str(), name.c_str(), FNM_PERIOD | FNM_NOESCAPE) == 0) {
          next.insert(Child(folder, name));
        }
      }
    }
  }
  return next;
}

absl::StatusOr<std::vector<std::string>> Patterns::NamesIn(const std::string& folder) const {
  TDB_RETURN_IF_ERROR(interruption_.Check());
  absl::StatusOr<std::vector<std::string>> names = files_.List(Spelled(folder));
  if (IsOutOfReach(names.status())) return std::vector<std::string>();
  TDB_RETURN_IF_ERROR(names.status());
  const std::string real = RealPath(Spelled(folder));
  const bool in_root = Child(real, "") == Child(root_, "");
  const auto is_byproduct = [&](const std::string& name) {
    return name == "__pycache__" || (in_root ? EndsLikeAKey(name) : Child(real, name) == root_);
  };
  names->erase(std::remove_if(names->begin(), names->end(), is_byproduct), names->end());
  return names;
}

absl::Status Patterns::Walk(const std::string& path, bool hidden, Paths& above, Paths& folders,
                            Paths& files) const {
  TDB_RETURN_IF_ERROR(interruption_.Check());
  const absl::StatusOr<FileStat> stat = files_.Stat(Spelled(path));
  if (IsOutOfReach(stat.status())) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(stat.status());
  if (!stat->is_folder) {
    files.insert(path);
    return absl::OkStatus();
  }
  const auto [entry, is_new] = above.insert(RealPath(Spelled(path)));
  if (!is_new) return absl::OkStatus();
  folders.insert(path);
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(path));
  for (const std::string& name : names) {
    if (!hidden && name[0] == '.') continue;
    TDB_RETURN_IF_ERROR(Walk(Child(path, name), hidden, above, folders, files));
  }
  above.erase(entry);
  return absl::OkStatus();
}

std::string RealPath(const std::string& path) {
  char real[PATH_MAX];
  return absl::StrContains(path, "://") || realpath(path.c_str(), real) == nullptr ? path : real;
}

std::string ListingDigest(const Patterns::Paths& paths) {
  Digest digest;
  for (const std::string& path : paths) digest.Add(path);
  return paths.empty() ? "" : digest.Hex();
}

}  // namespace tf_databuf
