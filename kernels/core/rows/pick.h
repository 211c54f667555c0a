// Which rows of another source a selection has.

#ifndef KERNELS_CORE_ROWS_PICK_H_
#define KERNELS_CORE_ROWS_PICK_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tf_databuf {

// Immutable, and so thread-safe.
class Pick {
 public:
  virtual ~Pick() = default;

  int64_t size() const { return size_; }

  // Whether the rows come in their source's order, or in the reverse of it.
  bool keeps_order() const { return keeps_order_; }

  // Replaces each of `rows`, which are below size(), with its number in the source. Nothing says
  // that the source has that row.
  virtual void Apply(absl::Span<int64_t> rows) const = 0;

 protected:
  Pick(int64_t size, bool keeps_order) : size_(size), keeps_order_(keeps_order) {}

 private:
  const int64_t size_;
  const bool keeps_order_;
};

// The rows first + i * step.
absl::StatusOr<std::unique_ptr<Pick>> PickRange(int64_t first, int64_t step, int64_t count);

// `owner` keeps the memory of `rows` alive.
std::unique_ptr<Pick> PickList(absl::Span<const int64_t> rows, bool is_ascending,
                               std::shared_ptr<const void> owner);

// The rows whose bits are set, counting from the lowest bit of the first word.
std::unique_ptr<Pick> PickMask(absl::Span<const uint64_t> words, std::shared_ptr<const void> owner);

// Exactly `count` of `total` rows at random, or else the rest, in no time or memory for each row.
// All rows are equally likely. Every 64 consecutive rows give their share to within one row.
absl::StatusOr<std::unique_ptr<Pick>> PickSample(int64_t total, int64_t count, uint64_t seed,
                                                 bool the_rest);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_PICK_H_
