#include "kernels/core/rows/pick.h"

#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {
namespace {

class Range : public Pick {
 public:
  Range(int64_t first, int64_t step, int64_t count)
      : Pick(count, true), first_(first), step_(step) {}

  void Apply(absl::Span<int64_t> rows) const override {
    for (int64_t& row : rows) row = first_ + row * step_;
  }

 private:
  const int64_t first_;
  const int64_t step_;
};

bool IsCount(__int128_t number) { return number >= 0 && number <= kMaxRows; }

}  // namespace

absl::StatusOr<std::unique_ptr<Pick>> PickRange(int64_t first, int64_t step, int64_t count) {
  if (!IsCount(first) || !IsCount(count) ||
      (count > 0 && !IsCount(first + static_cast<__int128_t>(step) * (count - 1)))) {
    return absl::InvalidArgumentError("A range of rows is out of bounds.");
  }
  return std::make_unique<Range>(first, step, count);
}

}  // namespace tf_databuf
