// Copies between batches and their rows, for every dtype and without regard to alignment.

#ifndef KERNELS_BARRIER_ROWS_H_
#define KERNELS_BARRIER_ROWS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.h"

namespace tf_databuf {

namespace tf = ::tensorflow;

// The shape of one row, or of one time step. Fails for a scalar, and where only a first dimension
// of 0 keeps the number of elements from overflowing.
absl::StatusOr<tf::TensorShape> InnerShape(const tf::Tensor& tensor);

// Whether the shapes are equal in rank and in every dimension after the first.
bool SameButForTime(const tf::Tensor& a, const tf::Tensor& b);

// An op's input may be the memory of a fed array or of a variable, which changes later.
absl::StatusOr<tf::Tensor> Copy(const tf::Tensor& tensor);

// A copy of each row, so that none keeps the others alive.
absl::StatusOr<std::vector<tf::Tensor>> Unstack(const tf::Tensor& batch);

// A part of a batch: all of `tensor`, or its steps from `first_step` on. Null stands for zeros.
struct BatchRow {
  const tf::Tensor* tensor = nullptr;
  int64_t first_step = 0;
};

// A batch of shape (rows) + `inner`. Each tensor has the shape `inner`.
absl::StatusOr<tf::Tensor> Stack(tf::DataType dtype, const tf::TensorShape& inner,
                                 absl::Span<const BatchRow> rows);

// A batch of shape (rows, num_steps) + `inner`, padded with zeros. Each tensor has the shape
// (any) + `inner`.
absl::StatusOr<tf::Tensor> StackSteps(tf::DataType dtype, const tf::TensorShape& inner,
                                      absl::Span<const BatchRow> rows, int64_t num_steps);

}  // namespace tf_databuf

#endif  // KERNELS_BARRIER_ROWS_H_
