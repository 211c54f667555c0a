// Documents of any length, packed into rows of one length.

#ifndef KERNELS_CORE_PLANS_PACKING_H_
#define KERNELS_CORE_PLANS_PACKING_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/plans/order.h"
#include "kernels/core/plans/windows.h"

namespace tf_databuf {

struct PackOptions {
  static constexpr int64_t kMaxLength = 1 << 24;

  enum class TooLong { kError, kTruncate, kSkip };

  int column = 0;                                      // Whose first dimension counts tokens.
  std::vector<std::pair<int, std::string>> alongside;  // Columns that must be as long, and names.
  int64_t length = 1;                                  // From 1 to kMaxLength.
  bool has_eos = false;
  bool split = true;                   // Whether documents are joined and cut, or kept whole.
  TooLong too_long = TooLong::kError;  // For a document that is kept whole.
};

// All that has to be known of every document before a position can be found: a number a window.
struct PackSizes {
  static absl::StatusOr<PackSizes> Measure(const Ordering& ordering, const PackOptions& options,
                                           const ReadLengths& lengths, Executor& executor);

  Windows windows;
  std::vector<int64_t> units;  // Tokens if documents are split, and otherwise packed rows.
  int64_t total = 0;
  int64_t num_too_long = 0;
};

// What decides the sizes and the order, in words.
std::string DescribePacking(const Ordering& ordering, const PackOptions& options);

// `sizes` are those of the same ordering and options. Every epoch has as many rows.
std::shared_ptr<const Order> PackedOrder(Ordering ordering, const PackOptions& options,
                                         std::shared_ptr<const PackSizes> sizes);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_PACKING_H_
