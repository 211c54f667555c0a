// What every order of a source's rows is made from.

#ifndef KERNELS_CORE_PLANS_ORDERING_H_
#define KERNELS_CORE_PLANS_ORDERING_H_

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "kernels/core/plans/plan.h"

namespace tf_databuf {

struct Ordering {
  std::string name;  // Of the rows, in a checkpoint.
  int64_t rows = 0;
  int64_t bytes = 0;  // Before encoding.
  bool shuffle = false;
  int64_t seed = 0;
  int64_t window_bytes = 0;  // 0 shuffles all rows at once.
  bool with_seeds = false;
  int64_t lookahead_bytes = 32 << 20;  // How far ahead to name rows that come in order.

  bool is_windowed() const { return shuffle && window_bytes > 0 && window_bytes < bytes; }

  // Such as "shuffled with seed 1".
  std::string Describe() const;

  // Appends each item's two seeds for stateless random ops, if they are wanted.
  void AddSeeds(int64_t epoch, absl::Span<const int64_t> items, BatchRows* step) const;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_ORDERING_H_
