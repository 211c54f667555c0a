#include "kernels/position/mixtures.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tf_databuf {

Mixtures MixturesIn(std::vector<absl::string_view> names) {
  // A full name is "<constant>|<prefix>:<key>".
  for (absl::string_view& name : names) name.remove_prefix(name.find('|') + 1);
  std::sort(names.begin(), names.end());

  constexpr absl::string_view kInputKey = ":data_input_impl_empty";  // Followed by "[<number>]".
  Mixtures found = Mixtures::kNone;
  for (const absl::string_view name : names) {
    const size_t at = name.find(kInputKey);
    if (at == name.npos) continue;
    const std::string input =
        absl::StrCat(name.substr(0, at), name.substr(at + kInputKey.size()), "::");
    const auto next = std::lower_bound(names.begin(), names.end(), input);
    if (next == names.end() || !absl::StartsWith(*next, input)) return Mixtures::kAnInputEnded;
    found = Mixtures::kAllInputsLive;
  }
  return found;
}

}  // namespace tf_databuf
