// The kernels that make buffers, and those that add, read and draw single rows.

#include "kernels/buffer/buffer_kernel.h"
#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/mutex.h"

namespace tf_databuf::buffers {
namespace {

absl::Status Size(Context* ctx, BufferResource& resource) {
  ctx->set_output(0, tf::Tensor(resource.buffer().size()));
  return absl::OkStatus();
}

absl::Status Clear(Context* ctx, BufferResource& resource) {
  resource.buffer().Clear();
  return absl::OkStatus();
}

absl::Status CancelWaits(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const bool cancelled, ScalarIn<bool>(ctx->input(1), "cancelled"));
  resource.gate().CancelWaits(cancelled);
  return absl::OkStatus();
}

absl::Status Add(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 1));
  return resource.buffer().Add(batch.columns, batch.rows);
}

absl::Status Read(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, ctx->input(1).shape()));
  return resource.buffer().Read(ValuesOf<int64_t, int32_t>(ctx->input(1)), columns);
}

absl::Status ReadAll(Context* ctx, BufferResource& resource) {
  return resource.buffer().ReadAll(
      [&](int64_t rows) { return resource.AllocateColumns(ctx, {rows}); });
}

absl::Status Sample(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n}));
  return resource.buffer().Sample(n, columns);
}

absl::Status AddWithPriorities(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<PrioritizedBuffer>());
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 2));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(1), "priorities", {batch.rows}));
  return buffer->AddWithPriorities(batch.columns, ValuesOf<double, float>(ctx->input(1)));
}

absl::Status SampleByPriority(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<PrioritizedBuffer>());
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n}));
  TDB_ASSIGN_OR_RETURN(const Drawn drawn, PrepareDrawn(ctx, 2, n));
  return buffer->SampleByPriority(columns, drawn);
}

absl::Status UpdatePriorities(Context* ctx, BufferResource& resource) {
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(2), "priorities", ctx->input(1).shape()));
  return resource.buffer().Update(ValuesOf<int64_t, int32_t>(ctx->input(1)),
                                  ValuesOf<double, float>(ctx->input(2)));
}

class MakeKernel : public tf::OpKernel {
 public:
  explicit MakeKernel(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, options_.ReadAttributes(ctx));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("capacity", &options_.capacity));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("seed", &options_.seed));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("alpha", &options_.alpha));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_envs", &options_.num_envs));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("once", &once_));
  }

  bool IsExpensive() override { return false; }

  void Compute(Context* ctx) override {
    MutexLock lock(mutex_);
    tf::Tensor handle = kept_;
    if (handle.dtype() != tf::DT_RESOURCE) {
      const auto resource = BufferResource::Open(options_);
      OP_REQUIRES_OK(ctx, resource.status());
      handle = HandleOf(ctx, *resource);
      if (once_) kept_ = handle;
    }
    ctx->set_output(0, handle);
  }

 private:
  BufferOptions options_;
  bool once_ = false;
  Mutex mutex_;
  tf::Tensor kept_ ABSL_GUARDED_BY(mutex_);
};

class CreateKernel : public tf::OpKernel {
 public:
  explicit CreateKernel(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, attributes_.ReadAttributes(ctx));
  }

  void Compute(Context* ctx) override { ctx->SetStatus(Create(ctx)); }

 private:
  absl::Status Create(Context* ctx) const {
    BufferOptions options = attributes_;
    TDB_ASSIGN_OR_RETURN(options.capacity, ScalarIn<int64_t>(ctx->input(0), "capacity"));
    TDB_ASSIGN_OR_RETURN(options.seed, ScalarIn<int64_t>(ctx->input(1), "seed"));
    TDB_ASSIGN_OR_RETURN(options.alpha, ScalarIn<float>(ctx->input(2), "alpha"));
    TDB_ASSIGN_OR_RETURN(options.num_envs, ScalarIn<int64_t>(ctx->input(3), "num_envs"));
    TDB_ASSIGN_OR_RETURN(BufferResource * resource, BufferResource::Open(options));
    ctx->set_output(0, HandleOf(ctx, resource));
    return absl::OkStatus();
  }

  BufferOptions attributes_;
};

REGISTER_BUFFER_CLASS("", MakeKernel);
REGISTER_BUFFER_CLASS("Create", CreateKernel);
REGISTER_BUFFER_KERNEL(Size, kUngated);
REGISTER_BUFFER_KERNEL(Clear, kChanges);
REGISTER_BUFFER_KERNEL(CancelWaits, kUngated);
REGISTER_BUFFER_KERNEL(Add, kAdds);
REGISTER_BUFFER_KERNEL(Read, kUngated);
REGISTER_BUFFER_KERNEL(ReadAll, kUngated);
REGISTER_BUFFER_KERNEL(Sample, kDraws);
REGISTER_BUFFER_KERNEL(AddWithPriorities, kAdds);
REGISTER_BUFFER_KERNEL(SampleByPriority, kDraws);
REGISTER_BUFFER_KERNEL(UpdatePriorities, kChanges);

}  // namespace
}  // namespace tf_databuf::buffers
