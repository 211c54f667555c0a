#include "kernels/core/key/difference.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tf_databuf {
namespace {

using PipelineStep = Ingredients::PipelineStep;

constexpr size_t kMaxFindingsShown = 3;

// Any number of changed files or values is nearer than one changed step.
constexpr int64_t kFileDistance = 1;
constexpr int64_t kValueDistance = int64_t{1} << 20;
constexpr int64_t kStepDistance = int64_t{1} << 32;
constexpr int64_t kUnknownDistance = int64_t{1} << 60;

class Findings {
 public:
  void Add(int64_t distance, const std::string& finding) {
    distance_ += distance;
    if (seen_.insert(finding).second && shown_.size() < kMaxFindingsShown) {
      shown_.push_back(finding);
    }
  }

  bool empty() const { return seen_.empty(); }

  Difference Summary() const {
    std::string line = absl::StrJoin(shown_, ", ");
    const size_t more = seen_.size() - shown_.size();
    if (more > 0) absl::StrAppend(&line, ", and ", more, " more");
    // Names are stored printable, unless someone edited the metadata.
    std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' '; }, '?');
    return {line, distance_, blames_value};
  }

  bool blames_value = false;

 private:
  std::set<std::string> seen_;
  std::vector<std::string> shown_;
  int64_t distance_ = 0;
};

std::string Named(const std::vector<PipelineStep>& steps, size_t index) {
  return absl::StrCat("step ", index + 1, " (", steps[index].name, ")");
}

void CompareSteps(const std::vector<PipelineStep>& before, const std::vector<PipelineStep>& after,
                  Findings& findings) {
  // What lies between the common start and the common end has changed.
  size_t first = 0, old_end = before.size(), new_end = after.size();
  while (first < old_end && first < new_end && before[first].digest == after[first].digest) ++first;
  while (first < old_end && first < new_end &&
         before[old_end - 1].digest == after[new_end - 1].digest) {
    --old_end, --new_end;
  }
  size_t i = first, j = first;
  while (i < old_end || j < new_end) {
    if (i < old_end && j < new_end && before[i].name == after[j].name) {
      if (before[i].digest != after[j].digest) {
        findings.Add(kStepDistance, Named(after, j) + " changed");
      }
      ++i, ++j;
    } else if (old_end - i >= new_end - j) {
      findings.Add(2 * kStepDistance, Named(before, i++) + " was removed");
    } else {
      findings.Add(2 * kStepDistance, Named(after, j++) + " was added");
    }
  }
  for (size_t k = 0; before.size() == after.size() && k < after.size(); ++k) {
    if (before[k].seed.empty() || after[k].seed.empty() || before[k].seed == after[k].seed)
      continue;
    findings.Add(kValueDistance,
                 absl::StrCat("the seed of ", Named(after, k),
                              " changed (under a global seed, one without a seed= of its own gets "
                              "a new one each time it is built)"));
  }
}

// Whether `path` is that of a variable, an attribute or an item of the value at `outer`.
bool IsInside(const std::string& path, const std::string& outer) {
  return absl::StartsWith(path, outer + ".") || absl::StartsWith(path, outer + " > ");
}

// The paths of the innermost values that differ.
std::vector<std::string> ChangedValues(const Ingredients& before, const Ingredients& after) {
  const auto &was = before.python_values, &is = after.python_values;
  std::set<std::string> changed;
  for (const auto* side : {&was, &is}) {
    for (const auto& [path, digest] : *side) {
      const bool in_both = was.count(path) > 0 && is.count(path) > 0;
      // An attribute may come or go. A variable that does so belongs to other code.
      const std::string owner = path.substr(0, path.rfind('.'));
      const bool comes_or_goes = !in_both && was.count(owner) > 0 && is.count(owner) > 0 &&
                                 !absl::StrContains(path.substr(owner.size()), " > ");
      if (comes_or_goes || (in_both && was.at(path) != is.at(path))) changed.insert(path);
    }
  }
  std::vector<std::string> innermost;
  for (const std::string& path : changed) {
    const auto next = changed.upper_bound(path);  // A dot and a space sort before any name.
    if (next == changed.end() || !IsInside(*next, path)) innermost.push_back(path);
  }
  return innermost;
}

void ComparePython(const Ingredients& before, const Ingredients& after, Findings& findings) {
  if (before.python.size() != after.python.size()) return;
  std::set<std::string> functions;
  for (size_t i = 0; i < after.python.size(); ++i) {
    if (before.python[i].digest != after.python[i].digest) functions.insert(after.python[i].name);
  }
  if (functions.empty()) return;
  const auto blame = [&findings](const std::string& function) {
    findings.Add(kValueDistance, absl::StrCat("the Python function ", function,
                                              " or a value that it uses changed"));
  };
  const std::vector<std::string> values = ChangedValues(before, after);
  if (values.empty()) std::for_each(functions.begin(), functions.end(), blame);
  for (const std::string& path : values) {
    if (functions.count(path) > 0) {
      blame(path);
    } else {
      findings.Add(kValueDistance, absl::StrCat("the Python value ", path, " changed"));
      findings.blames_value = true;
    }
  }
}

void CompareListings(const Listings& before, const Listings& after, Findings& findings) {
  for (const auto& [pattern, digest] : after) {
    const auto old = before.find(pattern);
    if (old == before.end()) {
      findings.Add(kFileDistance, pattern + " is a new source");
    } else if (old->second != digest) {
      findings.Add(kFileDistance, OtherMatches(pattern));
    }
  }
  for (const auto& [pattern, digest] : before) {
    if (after.count(pattern) == 0) findings.Add(kFileDistance, pattern + " is no longer a source");
  }
}

void CompareSources(const SourceFiles& before, const SourceFiles& after, Findings& findings) {
  for (const auto& [name, file] : after) {
    const auto old = before.find(name);
    if (old == before.end()) {
      findings.Add(kFileDistance, name + " is new");
    } else if (old->second.digest != file.digest) {
      findings.Add(kFileDistance, name + " changed");
    }
  }
  for (const auto& [name, file] : before) {
    if (after.count(name) == 0) findings.Add(kFileDistance, name + " is gone");
  }
}

}  // namespace

bool AreOfOtherRows(const Ingredients& before, const Ingredients& after) {
  const bool is_added = !after.python.empty() && after.steps.empty() && !after.element_spec.empty();
  return is_added && before.element_spec != after.element_spec;
}

Difference Compare(const Ingredients& before, const Ingredients& after) {
  if (before.graph.empty() != after.graph.empty()) {
    return {"only one of the two has a computed key", kUnknownDistance};
  }
  if (before.version != after.version) {
    return {"the keys were computed by different releases of tf_databuf", kUnknownDistance};
  }

  if (AreOfOtherRows(before, after))
    return {"they were computed from other rows", kUnknownDistance};

  Findings findings;
  if (before.sources && after.sources) {
    CompareSources(*before.sources, *after.sources, findings);
  } else if (before.SourcesPart() != after.SourcesPart()) {
    findings.Add(kFileDistance, "only one of the two has its source files recorded");
  }
  if (findings.empty()) CompareListings(before.declared, after.declared, findings);
  if (before.found && after.found && before.graph == after.graph) {
    CompareSources(before.found->files, after.found->files, findings);
    if (findings.empty()) CompareListings(before.found->listings, after.found->listings, findings);
  }
  if (before.graph != after.graph) {
    ComparePython(before, after, findings);
    CompareSteps(before.steps, after.steps, findings);
    if (findings.empty()) findings.Add(kStepDistance, "the steps are connected in another way");
  } else if (before.element_spec != after.element_spec) {
    findings.Add(kStepDistance, "the element spec changed");
  }
  if (before.shard_func != after.shard_func) findings.Add(kStepDistance, "shard_func changed");

  for (size_t i = 0; i < std::min(before.resources.size(), after.resources.size()); ++i) {
    const Ingredients::Named &was = before.resources[i], &is = after.resources[i];
    const bool same_place = before.graph == after.graph || was.name == is.name;
    if (same_place && was.digest != is.digest) findings.Add(kValueDistance, is.name + " changed");
  }
  if (findings.empty() && before.matches != after.matches) {
    findings.Add(kFileDistance, "a pattern matches other files");
  }
  return findings.Summary();
}

std::string OtherMatches(const std::string& pattern) {
  return absl::StrCat("other files match ", pattern);
}

std::string DescribeDifference(const Json::Value& old_ingredients,
                               const Json::Value& new_ingredients) {
  return Compare(Ingredients::FromJson(old_ingredients), Ingredients::FromJson(new_ingredients))
      .line;
}

}  // namespace tf_databuf
