#include "kernels/buffer/buffer_kernel.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "tensorflow/core/framework/cancellation.h"

namespace tf_databuf::buffers {
namespace {

// Ten years. A much longer time would overflow a clock.
constexpr int64_t kMaxTimeoutMs = int64_t{3650} * 24 * 3600 * 1000;

}  // namespace

BufferKernel::BufferKernel(tf::OpKernelConstruction* ctx, Access access)
    : AsyncOpKernel(ctx), access_(access) {
  if (ctx->HasAttr("timeout_ms")) {
    int64_t timeout_ms = 0;
    OP_REQUIRES_OK(ctx, ctx->GetAttr("timeout_ms", &timeout_ms));
    timeout_ = std::chrono::milliseconds(std::min(timeout_ms, kMaxTimeoutMs));
  }
  if (ctx->HasAttr("shapes")) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("dtypes", &dtypes_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("shapes", &shapes_));
  }
}

absl::StatusOr<BufferKernel::ResourcePtr> BufferKernel::FindBuffer(Context* ctx) const {
  TDB_ASSIGN_OR_RETURN(ResourcePtr resource, Find<BufferResource>(ctx, "buffer"));
  const BufferOptions& options = resource->options();
  if (!(dtypes_.empty() || dtypes_ == options.dtypes) ||
      !(shapes_.empty() || shapes_ == options.shapes)) {
    return Invalid("The op's dtypes and shapes do not fit a ", options.SpecText(), ".");
  }
  if (access_ == Access::kChanges || access_ == Access::kAdds) {
    TDB_RETURN_IF_ERROR(resource->owner().CheckMayChange(options.kind));
  }
  return resource;
}

void BufferKernel::Compute(Context* ctx) {
  if (AsAsync()) return AsyncOpKernel::Compute(ctx);
  const auto found = FindBuffer(ctx);
  OP_REQUIRES_OK(ctx, found.status());
  BufferResource& resource = **found;
  const auto work = [&] { return Run(ctx, resource); };
  const bool is_limited = access_ == Access::kAdds || access_ == Access::kDraws;
  const absl::Status status = access_ == Access::kUngated ? work()
                              : is_limited                ? resource.gate().TryNow(side(), work)
                                                          : resource.gate().Run(work);
  if (!status.ok()) ctx->SetStatus(resource.Named(status));
}

void BufferKernel::ComputeAsync(Context* ctx, DoneCallback done) {
  struct Call : Gate::Passage {
    ResourcePtr resource;
  };
  auto found = FindBuffer(ctx);
  OP_REQUIRES_OK_ASYNC(ctx, found.status(), done);
  const auto call = std::make_shared<Call>();
  call->resource = *std::move(found);
  BufferResource& resource = *call->resource;

  const auto cancel = [weak = std::weak_ptr(call)] {
    if (const auto call = weak.lock()) {
      call->resource->gate().Abort(call, absl::CancelledError("the wait was cancelled."));
    }
  };
  tf::CancellationManager* const step = ctx->cancellation_manager();
  const tf::CancellationToken token = step ? step->get_cancellation_token() : 0;
  if (step && !step->RegisterCallback(token, cancel)) cancel();

  call->work = [this, ctx, &resource] { return Run(ctx, resource); };
  call->finish = [ctx, step, token, &resource, done = std::move(done)](absl::Status outcome) {
    // The blocking variant would deadlock when this runs inside the callback.
    if (step) step->TryDeregisterCallback(token);
    ctx->SetStatus(resource.Named(outcome));
    done();
  };
  // From here on the step may be over, and `ctx` and this kernel gone.
  resource.gate().Enter(side(), timeout_, call);
}

absl::StatusOr<Drawn> PrepareDrawn(Context* ctx, int beta_input, int64_t n) {
  TDB_ASSIGN_OR_RETURN(const double beta, ScalarIn<double>(ctx->input(beta_input), "beta"));
  TDB_ASSIGN_OR_RETURN(const auto ids, Allocate<int64_t>(ctx, ctx->num_outputs() - 2, {n}));
  TDB_ASSIGN_OR_RETURN(const auto weights, Allocate<float>(ctx, ctx->num_outputs() - 1, {n}));
  return Drawn{beta, ids, weights};
}

}  // namespace tf_databuf::buffers
