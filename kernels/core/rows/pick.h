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

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_PICK_H_
