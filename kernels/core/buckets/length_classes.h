// Sorts rows into classes of nearly equal length.
//
// A plan treats the rows of a class as interchangeable. That is what lets batches differ between
// epochs while their number stays the same.

#ifndef KERNELS_CORE_BUCKETS_LENGTH_CLASSES_H_
#define KERNELS_CORE_BUCKETS_LENGTH_CLASSES_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

namespace tf_databuf {

inline constexpr int kMaxLengthColumns = 5;

// One length for each column that counts towards the budget. The rest are 0.
using RowLengths = std::array<int64_t, kMaxLengthColumns>;

int64_t Tokens(const RowLengths& lengths);

// Without boundaries, a class holds lengths that are within 1/32 of each other in every column.
// With boundaries, it holds the rows for which one boundary is the first that fits.
class LengthClasses {
 public:
  static constexpr int64_t kMaxBatchTokens = int64_t{1} << 31;
  static constexpr int kMaxBoundaries = 1000;

  // `boundaries` holds `num_columns` widths for each boundary, or nothing.
  static absl::StatusOr<LengthClasses> Create(int num_columns, int64_t batch_tokens,
                                              const std::vector<int64_t>& boundaries);

  const std::vector<RowLengths>& boundaries() const { return boundaries_; }

  // The key of a row's class, or nothing if no batch can hold the row. Longer rows have greater
  // keys, and close keys stand for close lengths. Requires lengths >= 0.
  std::optional<uint64_t> Add(const RowLengths& lengths);

  // Lengths that no row added to the class exceeds. With boundaries, the class's boundary.
  RowLengths Widths(uint64_t key) const;

 private:
  static constexpr int kCodeBits = 10;

  LengthClasses(int num_columns, int64_t batch_tokens, std::vector<RowLengths> boundaries);

  int num_columns_;
  int64_t batch_tokens_;
  std::vector<RowLengths> boundaries_;
  std::vector<RowLengths> longest_of_code_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUCKETS_LENGTH_CLASSES_H_
