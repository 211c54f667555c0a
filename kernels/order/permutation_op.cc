// Gives Python the shuffle order, so that it is written once.

#include "kernels/core/permutation.h"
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

class PermuteOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    for (int i = 1; i < ctx->num_inputs(); ++i) {
      OP_REQUIRES(ctx, ctx->input(i).dims() == 0,
                  absl::InvalidArgumentError("size, seed and epoch must be scalars."));
    }
    const auto scalar = [ctx](int i) { return ctx->input(i).scalar<int64_t>()(); };
    const int64_t size = scalar(1);
    OP_REQUIRES(ctx, size >= 0 && size <= Permutation::kMaxSize,
                absl::InvalidArgumentError(absl::StrCat("Cannot shuffle ", size, " rows.")));
    const Permutation permutation(size, scalar(2), scalar(3));

    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, ctx->input(0).shape(), &output));
    const auto positions = ctx->input(0).flat<int64_t>();
    auto rows = output->flat<int64_t>();
    for (int64_t i = 0; i < positions.size(); ++i) {
      OP_REQUIRES(ctx, positions(i) >= 0 && positions(i) < size,
                  absl::InvalidArgumentError(
                      absl::StrCat("Position ", positions(i), " is not in [0, ", size, ").")));
      rows(i) = permutation(positions(i));
    }
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufPermute").Device(tf::DEVICE_CPU), PermuteOp);

}  // namespace
}  // namespace tf_databuf
