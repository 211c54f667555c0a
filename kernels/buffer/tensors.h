// Reading the inputs of the buffers' ops, and making their outputs.

#ifndef KERNELS_BUFFER_TENSORS_H_
#define KERNELS_BUFFER_TENSORS_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf::buffers {

namespace tf = ::tensorflow;
using Context = tf::OpKernelContext;

constexpr int64_t kMaxRowsPerSample = int64_t{1} << 28;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// As Python prints a tuple: (), (3,), (3, 4).
inline std::string ShapeText(const tf::TensorShape& shape) {
  return absl::StrCat("(", absl::StrJoin(shape.dim_sizes(), ", "), shape.dims() == 1 ? ",)" : ")");
}

inline absl::Status CheckShape(const tf::Tensor& tensor, const char* name,
                               const tf::TensorShape& shape) {
  if (tensor.shape() == shape) return absl::OkStatus();
  return Invalid("\"", name, "\" has shape ", ShapeText(tensor.shape()), ", but must have shape ",
                 ShapeText(shape), ".");
}

// An input may lie over a NumPy array, whose alignment would make Tensor's own accessors abort.
template <typename T>
absl::Span<T> SpanOf(const tf::Tensor& tensor) {
  return absl::Span<T>(static_cast<T*>(tensor.data()), tensor.NumElements());
}

template <typename T>
absl::StatusOr<T> ScalarIn(const tf::Tensor& tensor, const char* name) {
  TDB_RETURN_IF_ERROR(CheckShape(tensor, name, {}));
  return SpanOf<const T>(tensor)[0];
}

inline absl::StatusOr<int64_t> CountIn(const tf::Tensor& tensor, const char* name, int64_t least) {
  TDB_ASSIGN_OR_RETURN(const int64_t count, ScalarIn<int64_t>(tensor, name));
  if (count >= least && count <= kMaxRowsPerSample) return count;
  return Invalid("\"", name, "\" is ", count, ", but must be from ", least, " to 2^28.");
}

// A copy of a tensor of `Wide` or `Narrow`. It may lie over a NumPy array that another thread
// writes to, so only a copy stays as it was checked.
template <typename Wide, typename Narrow>
std::vector<Wide> ValuesOf(const tf::Tensor& tensor) {
  const auto copy = [](auto values) { return std::vector<Wide>(values.begin(), values.end()); };
  return tensor.dtype() == tf::DataTypeToEnum<Wide>::value ? copy(SpanOf<const Wide>(tensor))
                                                           : copy(SpanOf<const Narrow>(tensor));
}

template <typename T>
absl::StatusOr<absl::Span<T>> Allocate(Context* ctx, int output, const tf::TensorShape& shape) {
  tf::Tensor* tensor = nullptr;
  TDB_RETURN_IF_ERROR(ctx->allocate_output(output, shape, &tensor));
  return SpanOf<T>(*tensor);
}

// Fills an output of `shape` with as many values.
template <typename T, typename Values>
absl::Status SetOutput(Context* ctx, int output, const tf::TensorShape& shape,
                       const Values& values) {
  TDB_ASSIGN_OR_RETURN(const auto to, Allocate<T>(ctx, output, shape));
  std::copy(values.begin(), values.end(), to.begin());
  return absl::OkStatus();
}

// The resource behind the first input.
template <typename Resource>
absl::StatusOr<tf::core::RefCountPtr<Resource>> Find(Context* ctx, const char* name) {
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(0), name, {}));
  tf::core::RefCountPtr<Resource> resource;
  TDB_RETURN_IF_ERROR(
      tf::LookupResource(ctx, ctx->input(0).scalar<tf::ResourceHandle>()(), &resource));
  return resource;
}

// Takes over one reference.
template <typename Resource>
tf::Tensor HandleOf(Context* ctx, Resource* resource) {
  tf::Tensor handle(tf::DT_RESOURCE, {});
  handle.scalar<tf::ResourceHandle>()() =
      tf::ResourceHandle::MakeRefCountingHandle(resource, ctx->device()->name());
  return handle;
}

}  // namespace tf_databuf::buffers

#endif  // KERNELS_BUFFER_TENSORS_H_
