#include "kernels/barrier/barrier_resource.h"

#include <utility>

#include "kernels/core/barrier/alarm.h"
#include "tensorflow/core/framework/cancellation.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {
namespace {

using BarrierPtr = tf::core::RefCountPtr<BarrierResource>;

absl::Status FindBarrier(tf::OpKernelContext* ctx, Accepts accepts, BarrierPtr& barrier) {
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
  return barrier->owner.CheckMayChange(barrier->segments ? "state saver" : "barrier");
}

}  // namespace

BarrierResource::BarrierResource(const TupleLayout& layout)
    : layout(layout), tuples(layout.has_segments() ? layout.num_states : layout.size()) {
  if (!layout.has_segments()) return;
  std::vector<std::string> states(layout.names.begin() + layout.first_state(), layout.names.end());
  segments.emplace(tuples, SegmentQueueOptions{states, layout.capacity, layout.lockstep});
}

void BarrierKernel::Compute(tf::OpKernelContext* ctx) {
  BarrierPtr barrier;
  OP_REQUIRES_OK(ctx, FindBarrier(ctx, accepts_, barrier));
  ctx->SetStatus(Run(ctx, *barrier));
}

void WaitingKernel::ComputeAsync(tf::OpKernelContext* ctx, DoneCallback done) {
  struct Wait : Plan {
    BarrierPtr barrier;
    std::optional<Alarm> alarm;
  };
  const auto wait = std::make_shared<Wait>();
  OP_REQUIRES_OK_ASYNC(ctx, FindBarrier(ctx, accepts_, wait->barrier), done);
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

  const auto ring = [abort, quiet = wait->gives_up_quietly](absl::Status reason) {
    abort(quiet ? absl::OkStatus() : std::move(reason));
  };
  // From here on the step may be over, and `ctx` and this kernel gone.
  if (wait->barrier->monitor.Submit(wait)) wait->alarm.emplace(wait->timeout, ring);
}

absl::Status CheckScalar(const tf::Tensor& tensor, absl::string_view name) {
  if (tensor.dims() == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be a scalar, but has shape ", tensor.shape().DebugString(), "."));
}

absl::Status CheckVector(const tf::Tensor& tensor, absl::string_view name) {
  if (tensor.dims() == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be a vector, but has shape ", tensor.shape().DebugString(), "."));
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
