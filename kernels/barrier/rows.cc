#include "kernels/barrier/rows.h"

#include <algorithm>
#include <cstring>

#include "kernels/core/status.h"
#include "kernels/tensor_elements.h"
#include "tensorflow/core/framework/types.h"

namespace tf_databuf {
namespace {

// Far above any memory, and low enough that a size in bytes cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;

bool IsObject(tf::DataType dtype) {
  return dtype == tf::DT_STRING || dtype == tf::DT_VARIANT || dtype == tf::DT_RESOURCE;
}

// Fills each row of `batch` with as many of its tensor's elements as fit, and then with zeros.
void FillRows(absl::Span<const BatchRow> rows, int64_t step_size, tf::Tensor& batch) {
  if (batch.NumElements() == 0) return;
  const int64_t row_size = batch.NumElements() / rows.size();
  const int64_t bytes = tf::DataTypeSize(batch.dtype());
  int64_t at = 0;
  for (const auto& [tensor, first_step] : rows) {
    int64_t count = 0;
    if (tensor != nullptr) {
      const int64_t start = first_step * step_size;
      count = std::clamp<int64_t>(tensor->NumElements() - start, 0, row_size);
      CopyElements(*tensor, start, batch, at, count);
    }
    if (!IsObject(batch.dtype())) {  // Objects are constructed empty.
      std::memset(static_cast<char*>(batch.data()) + (at + count) * bytes, 0,
                  (row_size - count) * bytes);
    }
    at += row_size;
  }
}

// A tensor of shape `outer` + `inner`.
absl::StatusOr<tf::Tensor> NewTensor(tf::DataType dtype, absl::Span<const int64_t> outer,
                                     const tf::TensorShape& inner) {
  if (!IsObject(dtype) && tf::DataTypeSize(dtype) == 0) {
    return absl::UnimplementedError(absl::StrCat("Cannot batch ", tf::DataTypeString(dtype), "."));
  }
  tf::TensorShape shape;
  for (int64_t size : outer) TDB_RETURN_IF_ERROR(shape.AddDimWithStatus(size));
  TDB_RETURN_IF_ERROR(shape.AppendShapeWithStatus(inner));
  if (shape.num_elements() <= kMaxElements) {
    tf::Tensor tensor(dtype, shape);
    if (tensor.IsInitialized()) return tensor;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("No memory for a tensor of shape ", shape.DebugString(), "."));
}

}  // namespace

absl::StatusOr<tf::TensorShape> InnerShape(const tf::Tensor& tensor) {
  if (tensor.dims() == 0) return absl::InvalidArgumentError("A scalar has no rows and no steps.");
  tf::TensorShape shape;
  for (int i = 1; i < tensor.dims(); ++i) {
    TDB_RETURN_IF_ERROR(shape.AddDimWithStatus(tensor.dim_size(i)));
  }
  return shape;
}

bool SameButForTime(const tf::Tensor& a, const tf::Tensor& b) {
  bool same = a.dims() == b.dims();
  for (int i = 1; same && i < a.dims(); ++i) same = a.dim_size(i) == b.dim_size(i);
  return same;
}

absl::StatusOr<tf::Tensor> Copy(const tf::Tensor& tensor) {
  TDB_ASSIGN_OR_RETURN(tf::Tensor copy, NewTensor(tensor.dtype(), {}, tensor.shape()));
  CopyElements(tensor, 0, copy, 0, tensor.NumElements());
  return copy;
}

absl::StatusOr<std::vector<tf::Tensor>> Unstack(const tf::Tensor& batch) {
  TDB_ASSIGN_OR_RETURN(const tf::TensorShape shape, InnerShape(batch));
  std::vector<tf::Tensor> rows(batch.dim_size(0));
  for (size_t i = 0; i < rows.size(); ++i) {
    TDB_ASSIGN_OR_RETURN(rows[i], NewTensor(batch.dtype(), {}, shape));
    CopyElements(batch, i * shape.num_elements(), rows[i], 0, shape.num_elements());
  }
  return rows;
}

absl::StatusOr<tf::Tensor> Stack(tf::DataType dtype, const tf::TensorShape& inner,
                                 absl::Span<const BatchRow> rows) {
  const int64_t size = rows.size();
  TDB_ASSIGN_OR_RETURN(tf::Tensor batch, NewTensor(dtype, {size}, inner));
  FillRows(rows, 0, batch);
  return batch;
}

absl::StatusOr<tf::Tensor> StackSteps(tf::DataType dtype, const tf::TensorShape& inner,
                                      absl::Span<const BatchRow> rows, int64_t num_steps) {
  const int64_t size = rows.size();
  TDB_ASSIGN_OR_RETURN(tf::Tensor batch, NewTensor(dtype, {size, num_steps}, inner));
  FillRows(rows, inner.num_elements(), batch);
  return batch;
}

}  // namespace tf_databuf
