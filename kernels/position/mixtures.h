// The one state of a stock iterator that does not restore.
//
// Once an input of sample_from_datasets() or choose_from_datasets() has ended, a restored iterator
// counts it as live, and in the end draws it for ever.

#ifndef KERNELS_POSITION_MIXTURES_H_
#define KERNELS_POSITION_MIXTURES_H_

#include <vector>

#include "absl/strings/string_view.h"

namespace tf_databuf {

enum class Mixtures { kNone, kAllInputsLive, kAnInputEnded };

// From the names in an iterator's state: its stages' prefixes or its values' full names.
Mixtures MixturesIn(std::vector<absl::string_view> names);

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_MIXTURES_H_
