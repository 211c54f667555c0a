#include "kernels/core/snapshot/row_shapes.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace tf_databuf {
namespace {

int64_t Product(absl::Span<const int64_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

void Visit(absl::Span<const int64_t> shape, absl::Span<const int64_t> padded, int64_t from,
           int64_t to, absl::FunctionRef<void(int64_t, int64_t, int64_t)> copy) {
  if (FillsPrefix(shape, padded)) return copy(from, to, Product(shape));
  const int64_t from_step = Product(shape.subspan(1)), to_step = Product(padded.subspan(1));
  for (int64_t i = 0; i < shape[0]; ++i) {
    Visit(shape.subspan(1), padded.subspan(1), from + i * from_step, to + i * to_step, copy);
  }
}

}  // namespace

bool FillsPrefix(absl::Span<const int64_t> shape, absl::Span<const int64_t> padded) {
  return shape.empty() || std::equal(shape.begin() + 1, shape.end(), padded.begin() + 1);
}

void ForEachRun(absl::Span<const int64_t> shape, absl::Span<const int64_t> padded,
                absl::FunctionRef<void(int64_t, int64_t, int64_t)> copy) {
  if (Product(shape) > 0) Visit(shape, padded, 0, 0, copy);
}

}  // namespace tf_databuf
