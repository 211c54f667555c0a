// Kernels that are plain functions.

#ifndef KERNELS_SNAPSHOT_FUNCTION_OP_H_
#define KERNELS_SNAPSHOT_FUNCTION_OP_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {

template <absl::Status (*Body)(tensorflow::OpKernelContext*)>
class FunctionOp : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tensorflow::OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Body(ctx)); }
};

inline absl::StatusOr<std::string> StringArgument(tensorflow::OpKernelContext* ctx,
                                                  absl::string_view name) {
  tensorflow::tstring value;
  TDB_RETURN_IF_ERROR(tensorflow::data::ParseScalarArgument(ctx, name, &value));
  return std::string(value);
}

using FolderQuestion = absl::StatusOr<Json::Value> (*)(tensorflow::OpKernelContext*,
                                                       const std::string& folder);

template <FolderQuestion Ask>
absl::Status AnswerInJson(tensorflow::OpKernelContext* ctx) {
  TDB_ASSIGN_OR_RETURN(const std::string folder, StringArgument(ctx, "folder"));
  if (folder.empty()) return absl::InvalidArgumentError("A snapshot's path cannot be empty.");
  TDB_ASSIGN_OR_RETURN(const Json::Value answer, Ask(ctx, folder));
  ctx->set_output(0, tensorflow::Tensor(tensorflow::tstring(FormatJson(answer))));
  return absl::OkStatus();
}

// For an op with the input `folder` and one string as its output.
template <FolderQuestion Ask>
using FolderOp = FunctionOp<AnswerInJson<Ask>>;

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_FUNCTION_OP_H_
