// Gives Python the shuffle order and the sharing of a step, so that each is written once.

#include "kernels/core/permutation.h"
#include "kernels/core/plans/batching.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

REGISTER_OP("DatabufPermute")
    .Input("positions: int64")
    .Input("size: int64")
    .Input("seed: int64")
    .Input("epoch: int64")
    .Output("rows: int64")
    .SetShapeFn(tf::shape_inference::UnchangedShape)
    .Doc("The rows that stand at `positions` in one epoch's shuffle of `size` rows.");

REGISTER_OP("DatabufShareSteps")
    .Input("positions: int64")
    .Input("size: int64")
    .Input("batch_size: int64")
    .Input("shard_index: int64")
    .Input("num_shards: int64")
    .Output("first: int64")
    .Output("count: int64")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("One shard's positions in the steps that start at `positions`, in an epoch of `size`.");

int64_t ScalarAt(tf::OpKernelContext* ctx, int input) {
  return ctx->input(input).scalar<int64_t>()();
}

// Both ops take positions, the size of an epoch, and further scalars.
absl::Status CheckInputs(tf::OpKernelContext* ctx) {
  for (int i = 1; i < ctx->num_inputs(); ++i) {
    if (ctx->input(i).dims() == 0) continue;
    return absl::InvalidArgumentError("All inputs but the positions must be scalars.");
  }
  const auto positions = ctx->input(0).flat<int64_t>();
  const int64_t size = ScalarAt(ctx, 1);
  if (size < 0) return absl::InvalidArgumentError(absl::StrCat("Cannot shuffle ", size, " rows."));
  for (int64_t i = 0; i < positions.size(); ++i) {
    if (positions(i) >= 0 && positions(i) < size) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("Position ", positions(i), " is not in [0, ", size, ")."));
  }
  return absl::OkStatus();
}

class PermuteOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    OP_REQUIRES_OK(ctx, CheckInputs(ctx));
    const int64_t size = ScalarAt(ctx, 1);
    OP_REQUIRES(ctx, size <= Permutation::kMaxSize,
                absl::InvalidArgumentError(absl::StrCat("Cannot shuffle ", size, " rows.")));
    const Permutation permutation(size, ScalarAt(ctx, 2), ScalarAt(ctx, 3));

    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, ctx->input(0).shape(), &output));
    const auto positions = ctx->input(0).flat<int64_t>();
    auto rows = output->flat<int64_t>();
    for (int64_t i = 0; i < positions.size(); ++i) rows(i) = permutation(positions(i));
  }
};

class ShareStepsOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    OP_REQUIRES_OK(ctx, CheckInputs(ctx));
    const Batching batching{ScalarAt(ctx, 2), false, ScalarAt(ctx, 3), ScalarAt(ctx, 4)};
    OP_REQUIRES_OK(ctx, batching.Validate());
    tf::Tensor *first = nullptr, *count = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, ctx->input(0).shape(), &first));
    OP_REQUIRES_OK(ctx, ctx->allocate_output(1, ctx->input(0).shape(), &count));
    const auto positions = ctx->input(0).flat<int64_t>();
    const int64_t size = ScalarAt(ctx, 1);
    auto firsts = first->flat<int64_t>(), counts = count->flat<int64_t>();
    for (int64_t i = 0; i < positions.size(); ++i) {
      const Positions share = batching.ShareAt(positions(i), size);
      firsts(i) = share.first;
      counts(i) = share.count;
    }
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufPermute").Device(tf::DEVICE_CPU), PermuteOp);
REGISTER_KERNEL_BUILDER(Name("DatabufShareSteps").Device(tf::DEVICE_CPU), ShareStepsOp);

}  // namespace
}  // namespace tf_databuf
