// The shapes of a batch's rows, and how rows are laid into a padded batch.

#ifndef KERNELS_CORE_SNAPSHOT_ROW_SHAPES_H_
#define KERNELS_CORE_SNAPSHOT_ROW_SHAPES_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace tf_databuf {

class RowShapes {
 public:
  void Reserve(size_t rows, size_t rank) {
    dims_.reserve(rows * rank);
    ends_.reserve(rows);
  }

  void Add(absl::Span<const int64_t> shape) {
    dims_.insert(dims_.end(), shape.begin(), shape.end());
    ends_.push_back(dims_.size());
  }

  int64_t size() const { return ends_.size(); }

  absl::Span<const int64_t> operator[](int64_t row) const {
    const size_t begin = row == 0 ? 0 : ends_[row - 1];
    return {dims_.data() + begin, ends_[row] - begin};
  }

 private:
  std::vector<int64_t> dims_;
  std::vector<size_t> ends_;
};

// Whether a row of `shape` is one contiguous run at the start of a slot of shape `padded`.
bool FillsPrefix(absl::Span<const int64_t> shape, absl::Span<const int64_t> padded);

// Calls copy(from, to, count) for each contiguous run that lays a row of `shape` into the corner of
// a slot of shape `padded`, which has the same rank and is nowhere smaller. Units are elements.
void ForEachRun(absl::Span<const int64_t> shape, absl::Span<const int64_t> padded,
                absl::FunctionRef<void(int64_t, int64_t, int64_t)> copy);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_ROW_SHAPES_H_
