// Says in a user's words why two keys differ.

#ifndef KERNELS_CORE_KEY_DIFFERENCE_H_
#define KERNELS_CORE_KEY_DIFFERENCE_H_

#include <cstdint>
#include <string>

#include "kernels/core/json.h"
#include "kernels/core/key/ingredients.h"

namespace tf_databuf {

struct Difference {
  std::string line;           // Empty if there is none.
  int64_t distance = 0;       // Only for comparing: the smaller, the more alike the pipelines are.
  bool blames_value = false;  // Whether the line names a Python value.
};

Difference Compare(const Ingredients& before, const Ingredients& after);

// The words for a pattern whose listing has changed.
std::string OtherMatches(const std::string& pattern);

// One line such as "variable scale changed", or "" if nothing differs. Takes any JSON.
std::string DescribeDifference(const Json::Value& old_ingredients,
                               const Json::Value& new_ingredients);

// Whether `after` is of columns that were added to a snapshot, and `before` is not of that one's.
// Such columns have the digest of their rows in the place of an element spec's.
bool AreOfOtherRows(const Ingredients& before, const Ingredients& after);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_DIFFERENCE_H_
