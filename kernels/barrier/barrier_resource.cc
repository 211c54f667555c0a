#include "kernels/barrier/barrier_resource.h"

#include <chrono>
#include <utility>

#include "kernels/core/barrier/alarm.h"
#include "tensorflow/core/framework/cancellation.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {
namespace {

using BarrierPtr = tf::core::RefCountPtr<BarrierResource>;

absl::Status Find(tf::OpKernelContext* ctx, Accepts accepts, BarrierPtr& barrier) {
  TDB_RETURN_IF_ERROR(CheckScalar(ctx->input(0), "The barrier's handle"));
  TDB_RETURN_IF_ERROR(
      tf::LookupResource(ctx, ctx->input(0).scalar<tf::ResourceHandle>()(), &barrier));
  if (accepts == Accepts::kTuples && barrier->segments) {
    return absl::InvalidArgumentError(
        "This barrier belongs to a state saver. Use prefetch_op, next_batch and save_state.");
  }
  if (accepts == Accepts::kSegments && !barrier->segments) {
    return absl::InvalidArgumentError("This barrier belongs to no state saver.");
  }
  return absl::OkStatus();
}

REGISTER_OP("DatabufBarrier")
    .Output("handle: resource")
    .Attr("component_types: list(type) >= 1")
    .Attr("shapes: list(shape)")
    .Attr("names: list(string)")
    .Attr("num_unroll: int >= 0 = 0")
    .Attr("num_sequences: int >= 0 = 0")
    .Attr("num_states: int >= 0 = 0")
    .Attr("capacity: int >= 0 = 0")
    .Attr("lockstep: bool = false")
    .Attr("anonymous: bool = false")
    .Attr("watch_interrupts: bool = false")
    .Attr("container: string = ''")
    .Attr("shared_name: string = ''")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"(A barrier; with `num_unroll`, that of a state saver.

An anonymous one is new at each run, and lives as long as its handle. Any other is found by
`shared_name`, or else by the name of the node.)");

class BarrierOp : public tf::OpKernel {
 public:
  explicit BarrierOp(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("component_types", &layout_.dtypes));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("shapes", &layout_.shapes));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("names", &layout_.names));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_unroll", &layout_.num_unroll));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_sequences", &layout_.num_sequences));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_states", &layout_.num_states));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("capacity", &layout_.capacity));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("lockstep", &layout_.lockstep));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("anonymous", &anonymous_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("watch_interrupts", &watch_interrupts_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("container", &container_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("shared_name", &shared_name_));
    OP_REQUIRES_OK(ctx, layout_.Validate());
    if (shared_name_.empty()) shared_name_ = name();
  }

  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* ctx) override {
    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, {}, &output));
    tf::ResourceHandle& handle = output->scalar<tf::ResourceHandle>()();
    if (anonymous_) {
      handle = tf::ResourceHandle::MakeRefCountingHandle(Create(), ctx->device()->name());
      return;
    }
    handle = tf::MakeResourceHandle<BarrierResource>(ctx, container_, shared_name_);
    BarrierPtr barrier;
    OP_REQUIRES_OK(ctx, tf::LookupOrCreateResource<BarrierResource>(
                            ctx, handle, &barrier, [this](BarrierResource** created) {
                              *created = Create();
                              return absl::OkStatus();
                            }));
    OP_REQUIRES(ctx, barrier->layout == layout_,
                absl::InvalidArgumentError(absl::StrCat(
                    "The shared barrier ", Quoted(shared_name_), " has ",
                    barrier->layout.Signature(), ", but this one has ", layout_.Signature(), ".")));
  }

 private:
  BarrierResource* Create() const {
    if (watch_interrupts_) WatchInterrupts();
    return new BarrierResource(layout_);
  }

  TupleLayout layout_;
  bool anonymous_;
  bool watch_interrupts_;
  std::string container_;
  std::string shared_name_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufBarrier").Device(tf::DEVICE_CPU), BarrierOp);

}  // namespace

BarrierResource::BarrierResource(const TupleLayout& layout)
    : layout(layout), tuples(layout.has_segments() ? layout.num_states : layout.size()) {
  if (!layout.has_segments()) return;
  std::vector<std::string> states(layout.names.begin() + layout.first_state(), layout.names.end());
  segments.emplace(tuples, SegmentQueueOptions{states, layout.capacity, layout.lockstep});
}

void BarrierKernel::Compute(tf::OpKernelContext* ctx) {
  BarrierPtr barrier;
  OP_REQUIRES_OK(ctx, Find(ctx, accepts_, barrier));
  ctx->SetStatus(Run(ctx, *barrier));
}

WaitingKernel::WaitingKernel(tf::OpKernelConstruction* ctx, Accepts accepts)
    : AsyncOpKernel(ctx), accepts_(accepts) {
  if (ctx->HasAttr("timeout_ms")) OP_REQUIRES_OK(ctx, ctx->GetAttr("timeout_ms", &timeout_ms_));
}

void WaitingKernel::ComputeAsync(tf::OpKernelContext* ctx, DoneCallback done) {
  struct Wait : Plan {
    BarrierPtr barrier;
    std::optional<Alarm> alarm;
  };
  const auto wait = std::make_shared<Wait>();
  OP_REQUIRES_OK_ASYNC(ctx, Find(ctx, accepts_, wait->barrier), done);
  OP_REQUIRES_OK_ASYNC(ctx, Prepare(ctx, *wait->barrier, *wait), done);

  const auto abort = [weak = std::weak_ptr(wait)](absl::Status reason) {
    if (const auto wait = weak.lock()) wait->barrier->monitor.Abort(wait, std::move(reason));
  };
  const auto cancel = [abort] { abort(absl::CancelledError("The wait was cancelled.")); };
  tf::CancellationManager* const step = ctx->cancellation_manager();
  const tf::CancellationToken token = step ? step->get_cancellation_token() : 0;
  if (step && !step->RegisterCallback(token, cancel)) cancel();

  wait->finish = [ctx, step, token, done = std::move(done), &plan = *wait](absl::Status outcome) {
    // The blocking variant would deadlock when this runs inside the callback.
    if (step) step->TryDeregisterCallback(token);
    ctx->SetStatus(outcome.ok() && plan.deliver ? plan.deliver() : outcome);
    done();
  };

  std::optional<std::chrono::milliseconds> timeout;
  if (timeout_ms_ >= 0) timeout.emplace(timeout_ms_);
  const auto ring = [abort, quiet = wait->gives_up_quietly](absl::Status reason) {
    abort(quiet ? absl::OkStatus() : std::move(reason));
  };
  // From here on the step may be over, and `ctx` and this kernel gone.
  if (wait->barrier->monitor.Submit(wait)) wait->alarm.emplace(timeout, ring);
}

absl::Status CheckScalar(const tf::Tensor& tensor, absl::string_view name) {
  if (tensor.dims() == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be a scalar, but has shape ", tensor.shape().DebugString(), "."));
}

absl::StatusOr<int64_t> CountIn(const tf::Tensor& tensor, absl::string_view name) {
  TDB_RETURN_IF_ERROR(CheckScalar(tensor, name));
  const int64_t count = tensor.scalar<int64_t>()();
  if (count >= 0) return count;
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must not be negative, but is ", count, "."));
}

absl::Status CheckOutputs(tf::OpKernelContext* ctx, int first, const TupleLayout& layout) {
  tf::DataTypeVector wanted;
  for (int i = first; i < ctx->num_outputs(); ++i) wanted.push_back(ctx->expected_output_dtype(i));
  if (wanted == layout.dtypes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("The barrier holds ",
                                                 tf::DataTypeVectorString(layout.dtypes), ", not ",
                                                 tf::DataTypeVectorString(wanted), "."));
}

}  // namespace tf_databuf
