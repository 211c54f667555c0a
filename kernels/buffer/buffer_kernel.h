// What the kernels of all ops on a buffer share: finding it, and passing its gate.

#ifndef KERNELS_BUFFER_BUFFER_KERNEL_H_
#define KERNELS_BUFFER_BUFFER_KERNEL_H_

#include <chrono>
#include <vector>

#include "kernels/buffer/buffer_resource.h"
#include "kernels/core/buffer/priorities.h"

namespace tf_databuf::buffers {

// A forked child may read its copy of a buffer, and restore into it. What it added would be lost.
enum class Access {
  kUngated,   // Changes nothing that a rate limit looks at.
  kRestores,  // In any process.
  kDraws,     // In any process, and may wait.
  kChanges,   // In the owning process.
  kAdds,      // In the owning process, and may wait.
};

class BufferKernel : public tf::AsyncOpKernel {
 public:
  BufferKernel(tf::OpKernelConstruction* ctx, Access access);

  // Handing a usual batch's op to another thread takes as long as running it.
  bool IsExpensive() override { return false; }
  tf::AsyncOpKernel* AsAsync() override { return timeout_.count() > 0 ? this : nullptr; }

  void Compute(Context* ctx) override;
  void ComputeAsync(Context* ctx, DoneCallback done) override;

 private:
  using ResourcePtr = tf::core::RefCountPtr<BufferResource>;

  virtual absl::Status Run(Context* ctx, BufferResource& resource) const = 0;

  absl::StatusOr<ResourcePtr> FindBuffer(Context* ctx) const;
  Gate::Side side() const { return access_ == Access::kAdds ? Gate::kAdd : Gate::kDraw; }

  const Access access_;
  std::chrono::milliseconds timeout_{0};
  // Of the columns that the op gives; empty if it gives none, or does not say.
  tf::DataTypeVector dtypes_;
  std::vector<tf::TensorShape> shapes_;
};

// The kernel of an op without attributes of its own.
template <absl::Status (*kRun)(Context*, BufferResource&), Access kAccess>
class FunctionKernel : public BufferKernel {
 public:
  explicit FunctionKernel(tf::OpKernelConstruction* ctx) : BufferKernel(ctx, kAccess) {}

 private:
  absl::Status Run(Context* ctx, BufferResource& resource) const override {
    return kRun(ctx, resource);
  }
};

// Reads beta from an input, and allocates the op's last two outputs for `n` ids and weights.
absl::StatusOr<Drawn> PrepareDrawn(Context* ctx, int beta_input, int64_t n);

#define REGISTER_BUFFER_CLASS(op, ...) \
  REGISTER_KERNEL_BUILDER(Name("DatabufBuffer" op).Device(tf::DEVICE_CPU), __VA_ARGS__)

#define REGISTER_BUFFER_KERNEL(function, access) \
  REGISTER_BUFFER_CLASS(#function, FunctionKernel<function, Access::access>)

}  // namespace tf_databuf::buffers

#endif  // KERNELS_BUFFER_BUFFER_KERNEL_H_
