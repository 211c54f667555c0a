#include "kernels/core/buckets/length_classes.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int kSignificantBits = 6;

// Numbers the lengths by their leading bits, like a small floating-point number.
constexpr uint64_t CodeOf(uint64_t length) {
  const int dropped = std::max(0, 64 - __builtin_clzll(length | 1) - kSignificantBits);
  return (uint64_t{1} << (kSignificantBits - 1)) * dropped + (length >> dropped);
}

bool FitsWidths(const RowLengths& lengths, const RowLengths& widths) {
  return std::equal(lengths.begin(), lengths.end(), widths.begin(), std::less_equal<>());
}

bool WithinBudget(const RowLengths& lengths, int64_t batch_tokens) {
  // The first test keeps the sum from overflowing.
  return *std::max_element(lengths.begin(), lengths.end()) <= batch_tokens &&
         Tokens(lengths) <= batch_tokens;
}

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace

int64_t Tokens(const RowLengths& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
}

absl::StatusOr<LengthClasses> LengthClasses::Create(int num_columns, int64_t batch_tokens,
                                                    const std::vector<int64_t>& boundaries) {
  if (num_columns < 1 || num_columns > kMaxLengthColumns) {
    return Invalid("`by` must name 1 to ", kMaxLengthColumns, " columns, not ", num_columns, ".");
  }
  if (batch_tokens < 1 || batch_tokens > kMaxBatchTokens) {
    return Invalid("batch_tokens must be in [1, ", kMaxBatchTokens, "], but is ", batch_tokens,
                   ".");
  }
  if (boundaries.size() % num_columns != 0 || boundaries.size() / num_columns > kMaxBoundaries) {
    return Invalid("There may be up to ", kMaxBoundaries, " boundaries, each of ", num_columns,
                   " lengths.");
  }
  std::vector<RowLengths> widths(boundaries.size() / num_columns);
  for (size_t i = 0; i < widths.size(); ++i) {
    const auto first = boundaries.begin() + i * num_columns;
    std::copy_n(first, num_columns, widths[i].begin());
    if (*std::min_element(first, first + num_columns) < 1 ||
        (i > 0 && (!FitsWidths(widths[i - 1], widths[i]) || widths[i - 1] == widths[i]))) {
      return Invalid("boundaries must be positive and increase, but boundaries[", i, "] does not.");
    }
    if (!WithinBudget(widths[i], batch_tokens)) {
      return Invalid("One row that is padded to boundaries[", i,
                     "] exceeds batch_tokens=", batch_tokens,
                     ". Raise batch_tokens, or remove the boundary.");
    }
  }
  return LengthClasses(num_columns, batch_tokens, std::move(widths));
}

LengthClasses::LengthClasses(int num_columns, int64_t batch_tokens,
                             std::vector<RowLengths> boundaries)
    : num_columns_(num_columns),
      batch_tokens_(batch_tokens),
      boundaries_(std::move(boundaries)),
      longest_of_code_(CodeOf(batch_tokens) + 1) {
  static_assert(CodeOf(kMaxBatchTokens) < 1 << kCodeBits);
  static_assert((kMaxLengthColumns + 1) * kCodeBits <= 64);
}

std::optional<uint64_t> LengthClasses::Add(const RowLengths& lengths) {
  if (!boundaries_.empty()) {
    const auto boundary = std::partition_point(
        boundaries_.begin(), boundaries_.end(),
        [&](const RowLengths& widths) { return !FitsWidths(lengths, widths); });
    if (boundary == boundaries_.end()) return std::nullopt;
    return boundary - boundaries_.begin();
  }
  if (!WithinBudget(lengths, batch_tokens_)) return std::nullopt;
  // The longest column leads. Where lengths go together, as a sentence's and its translation's do,
  // that pads less than to order by the first column.
  uint64_t key = CodeOf(*std::max_element(lengths.begin(), lengths.end()));
  for (int column = 0; column < num_columns_; ++column) {
    const uint64_t code = CodeOf(lengths[column]);
    key = key << kCodeBits | code;
    longest_of_code_[code][column] = std::max(longest_of_code_[code][column], lengths[column]);
  }
  return key;
}

RowLengths LengthClasses::Widths(uint64_t key) const {
  if (!boundaries_.empty()) return boundaries_[key];
  RowLengths widths{};
  for (int column = num_columns_ - 1; column >= 0; --column, key >>= kCodeBits) {
    widths[column] = longest_of_code_[key & ((1 << kCodeBits) - 1)][column];
  }
  return widths;
}

}  // namespace tf_databuf
