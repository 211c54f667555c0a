// What a key was computed from, in pieces small enough to tell a user which one changed.

#ifndef KERNELS_CORE_KEY_INGREDIENTS_H_
#define KERNELS_CORE_KEY_INGREDIENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/core/json.h"

namespace tf_databuf {

struct SourceFile {
  std::string digest;  // Of the content. Empty for a file that was looked for in vain.
  int64_t size = 0;
  // While the file has the same time of change, and the same inode or else the same place, it need
  // not be read again.
  std::string stamp;  // "time/inode", or for a URL "time". Empty if the time proves nothing.
  std::string place;
};

// By the Printable() form of their names.
using SourceFiles = std::map<std::string, SourceFile>;

// By the Printable() form of a pattern, the ListingDigest() of what it matched.
using Listings = std::map<std::string, std::string>;

// The sources that a writing pass turned out to have. They are no part of the folder's name.
struct FoundSources {
  Json::Value ToJson() const;

  SourceFiles files;
  Listings listings;
  std::set<std::string> required;  // Files without which the pipeline gives other rows.
};

// Digests are hexadecimal. Names are for messages only, and never enter a key.
struct Ingredients {
  static constexpr int kVersion = 1;
  static constexpr char kFound[] = "found";  // The member of the JSON that holds `found`.

  struct PipelineStep {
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
  Listings declared;                   // Their files are among `sources`.
  std::optional<FoundSources> found;   // None if nothing watched the pass.

  // Pieces of `graph`.
  std::vector<PipelineStep> steps;
  std::vector<Named> python;
  // Pieces of `python`, by paths such as "rows > args.run_id".
  std::map<std::string, std::string> python_values;
};

// The strings in a JSON object.
std::map<std::string, std::string> ReadTexts(const Json::Value& object);

// Whether a folder's name ends in a dash and a sources part.
bool EndsLikeAKey(absl::string_view name);

// `text` as valid UTF-8 on one line: backslashes, control characters and stray bytes are escaped.
std::string Printable(absl::string_view text);
std::string FromPrintable(absl::string_view printable);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_INGREDIENTS_H_
