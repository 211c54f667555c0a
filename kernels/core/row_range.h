// Consecutive rows, and finding the part of a whole that a row lies in.

#ifndef KERNELS_CORE_ROW_RANGE_H_
#define KERNELS_CORE_ROW_RANGE_H_

#include <cstdint>

#include "absl/types/span.h"

namespace tf_databuf {

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

// `starts` has each part's first row, and last the number of rows. Gives the last part that starts
// at or before `row`, without the branches that shuffled rows would mispredict.
inline int64_t FindPart(absl::Span<const int64_t> starts, int64_t row) {
  const int64_t* low = starts.data();
  for (size_t size = starts.size() - 1; size > 1; size -= size / 2) {
    low += low[size / 2] <= row ? size / 2 : 0;
  }
  return low - starts.data();
}

inline int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0); }

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROW_RANGE_H_
