// What a key was computed from, in pieces small enough to tell a user which one changed.

#ifndef KERNELS_CORE_KEY_INGREDIENTS_H_
#define KERNELS_CORE_KEY_INGREDIENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/core/json.h"

namespace tf_databuf {

struct SourceFile {
  std::string digest;  // Of the content.
  int64_t size = 0;
  std::string stamp;  // While the file has this one, it need not be read again. May be empty.
};

// By the Printable() form of their names.
using SourceFiles = std::map<std::string, SourceFile>;

// Digests are hexadecimal. Names are for messages only, and never enter a key.
struct Ingredients {
  static constexpr int kVersion = 1;

  struct Step {
    std::string name;
    std::string digest;  // Without the step's input datasets and `seed`.
    std::string seed;    // Of a shuffle whose order decides what is stored.
  };
  struct Named {
    std::string name;
    std::string digest;
  };

  // Whatever is missing or has the wrong type comes out empty.
  static Ingredients FromJson(const Json::Value& json);
  Json::Value ToJson() const;

  // The two parts of a folder's name.
  std::string PipelinePart() const;
  std::string SourcesPart() const;

  int64_t version = kVersion;
  std::string graph;
  std::string element_spec;
  std::string shard_func;
  std::string matches;  // Of the names that fit the patterns which the pipeline matches as it runs.
  std::vector<Named> resources;
  std::optional<SourceFiles> sources;  // None if the check was switched off.

  // Pieces of `graph`.
  std::vector<Step> steps;
  std::vector<Named> python;
};

// `text` as valid UTF-8 on one line: backslashes, control characters and stray bytes are escaped.
std::string Printable(absl::string_view text);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_INGREDIENTS_H_
