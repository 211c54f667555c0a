// Fits whole documents into rows. It decides released orders.

#ifndef KERNELS_CORE_PLANS_BEST_FIT_H_
#define KERNELS_CORE_PLANS_BEST_FIT_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace tf_databuf {

struct Fit {
  int32_t rows = 0;
  std::vector<int32_t> row_of;  // By document.
};

// Takes the longest document first, and gives each the row that it leaves the least room in. The
// number of rows does not depend on the order of `lengths`, which are from 1 to `capacity`.
Fit BestFit(absl::Span<const int32_t> lengths, int32_t capacity);

// As many rows as that, with other neighbours for each key and each order of `lengths`, as far as
// that can be done without a further row.
Fit VariedFit(absl::Span<const int32_t> lengths, int32_t capacity, uint64_t key);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_BEST_FIT_H_
