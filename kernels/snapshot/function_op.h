// Kernels that are plain functions.

#ifndef KERNELS_SNAPSHOT_FUNCTION_OP_H_
#define KERNELS_SNAPSHOT_FUNCTION_OP_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/node_def_util.h"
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

inline absl::StatusOr<Json::Value> ParseArgument(absl::string_view name, absl::string_view text) {
  absl::StatusOr<Json::Value> json = ParseJson(text);
  if (json.ok()) return json;
  return absl::InvalidArgumentError(
      absl::StrCat("Invalid ", name, ": ", json.status().message(), "."));
}

inline absl::StatusOr<Json::Value> JsonArgument(tensorflow::OpKernelContext* ctx,
                                                absl::string_view name) {
  TDB_ASSIGN_OR_RETURN(const std::string text, StringArgument(ctx, name));
  return ParseArgument(name, text);
}

inline absl::StatusOr<Json::Value> JsonAttr(const tensorflow::NodeDef& node, const char* name) {
  std::string text;
  TDB_RETURN_IF_ERROR(tensorflow::GetNodeAttr(node, name, &text));
  return ParseArgument(name, text);
}

// A scalar that keeps a new resource alive.
template <typename Resource>
tensorflow::Tensor HandleOwning(tensorflow::OpKernelContext* ctx, Resource* resource) {
  tensorflow::Tensor handle(tensorflow::DT_RESOURCE, {});
  handle.scalar<tensorflow::ResourceHandle>()() =
      tensorflow::ResourceHandle::MakeRefCountingHandle(resource, ctx->device()->name());
  return handle;
}

// What an op's first input, which came from HandleOwning(), keeps alive.
template <typename Resource>
absl::StatusOr<Resource*> ResourceIn(tensorflow::OpKernelContext* ctx) {
  const tensorflow::Tensor& handle = ctx->input(0);
  if (handle.dims() != 0 || !handle.scalar<tensorflow::ResourceHandle>()().IsRefCounting()) {
    return absl::InvalidArgumentError("The first input is not the handle that this op works on.");
  }
  return handle.scalar<tensorflow::ResourceHandle>()().GetResource<Resource>();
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
