// The ops of a barrier, but for its checkpoints.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/barrier/barrier_resource.h"
#include "kernels/barrier/rows.h"
#include "kernels/core/barrier/alarm.h"
#include "kernels/core/interruption.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {
namespace {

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
    tf::core::RefCountPtr<BarrierResource> barrier;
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

REGISTER_OP("DatabufBarrierInsertMany")
    .Input("handle: resource")
    .Input("keys: string")
    .Input("values: T")
    .Attr("T: type")
    .Attr("component_index: int >= 0")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Sets one component of each key's tuple to a row of `values`.");

class InsertManyOp : public BarrierKernel {
 public:
  explicit InsertManyOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kTuples) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("component_index", &component_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    if (component_ >= barrier.layout.size()) {
      return absl::InvalidArgumentError(absl::StrCat("The barrier has ", barrier.layout.size(),
                                                     " components, and none is ", component_, "."));
    }
    TDB_RETURN_IF_ERROR(CheckVector(ctx->input(1), "keys"));
    const auto given = ctx->input(1).unaligned_flat<tf::tstring>();
    const std::vector<std::string> keys(given.data(), given.data() + given.size());
    TDB_RETURN_IF_ERROR(barrier.layout.CheckBatch(component_, ctx->input(2), keys.size()));
    TDB_ASSIGN_OR_RETURN(std::vector<tf::Tensor> values, Unstack(ctx->input(2)));
    absl::Status status;
    barrier.monitor.Run(
        [&] { status = barrier.tuples.Insert(component_, keys, std::move(values)); });
    return status;
  }

  int32_t component_;
};

#define REGISTER_TAKING_OP(name)                \
  REGISTER_OP(name)                             \
      .Input("handle: resource")                \
      .Input("num_elements: int64")             \
      .Output("indices: int64")                 \
      .Output("keys: string")                   \
      .Output("values: component_types")        \
      .Attr("component_types: list(type) >= 1") \
      .Attr("allow_small_batch: bool = false")  \
      .SetShapeFn(tf::shape_inference::UnknownShape)

REGISTER_TAKING_OP("DatabufBarrierTakeMany")
    .Attr("timeout_ms: int = -1")
    .Attr("empty_on_timeout: bool = false")
    .Doc("Waits for `num_elements` complete tuples, and takes the earliest.");

REGISTER_TAKING_OP("DatabufBarrierTakeWithin")
    .Input("timeout_ms: int32")
    .Attr("empty_on_timeout: bool = false")
    .Doc(R"(DatabufBarrierTakeMany with its timeout as an input.

Eager execution keeps a kernel for each value of an attribute for ever.)");

class TakeManyOp : public WaitingKernel {
 public:
  explicit TakeManyOp(tf::OpKernelConstruction* ctx) : WaitingKernel(ctx, Accepts::kTuples) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("allow_small_batch", &allow_small_batch_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("empty_on_timeout", &empty_on_timeout_));
    if (ctx->HasAttr("timeout_ms")) OP_REQUIRES_OK(ctx, ctx->GetAttr("timeout_ms", &timeout_ms_));
  }

 private:
  static constexpr int kFirstValue = 2;

  absl::Status Prepare(tf::OpKernelContext* ctx, BarrierResource& barrier, Plan& plan) override {
    TDB_RETURN_IF_ERROR(CheckOutputs(ctx, kFirstValue, barrier.layout));
    TDB_ASSIGN_OR_RETURN(const int64_t count, CountIn(ctx->input(1), "num_elements"));
    int32_t timeout_ms = timeout_ms_;
    if (ctx->num_inputs() > 2) {
      TDB_RETURN_IF_ERROR(CheckScalar(ctx->input(2), "timeout_ms"));
      timeout_ms = ctx->input(2).scalar<int32_t>()();
    }
    if (timeout_ms >= 0) plan.timeout.emplace(timeout_ms);
    const auto taken = std::make_shared<std::vector<Tuple>>();
    plan.attempt = [this, &barrier, count, taken] {
      const auto fits = [&](const Tuple& a, const Tuple& b) {
        for (int i = 0; i < barrier.layout.size(); ++i) {
          TDB_RETURN_IF_ERROR(barrier.layout.CheckFit(i, *a.values[i], *b.values[i]));
        }
        return absl::OkStatus();
      };
      return barrier.tuples.TryTake(count, allow_small_batch_, fits, *taken);
    };
    plan.gives_up_quietly = empty_on_timeout_;
    plan.deliver = [ctx, &barrier, taken] { return Deliver(ctx, barrier.layout, *taken); };
    return absl::OkStatus();
  }

  static absl::Status Deliver(tf::OpKernelContext* ctx, const TupleLayout& layout,
                              const std::vector<Tuple>& tuples) {
    TDB_RETURN_IF_ERROR(SetVector<int64_t>(ctx, 0, tuples, [](auto& t) { return t.index; }));
    TDB_RETURN_IF_ERROR(SetVector<tf::tstring>(ctx, 1, tuples, [](auto& t) { return t.key; }));
    for (int i = 0; i < layout.size(); ++i) {
      std::vector<BatchRow> rows;
      for (const Tuple& tuple : tuples) rows.push_back({&*tuple.values[i]});
      TDB_ASSIGN_OR_RETURN(tf::Tensor batch, layout.Batch(i, rows));
      ctx->set_output(kFirstValue + i, std::move(batch));
    }
    return absl::OkStatus();
  }

  bool allow_small_batch_;
  bool empty_on_timeout_;
  int32_t timeout_ms_ = -1;
};

REGISTER_OP("DatabufBarrierStatus")
    .Input("handle: resource")
    .Output("ready_size: int32")
    .Output("incomplete_size: int32")
    .Output("is_closed: bool")
    .SetShapeFn([](tf::shape_inference::InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Scalar());
      return absl::OkStatus();
    })
    .Doc("How many tuples are complete, how many are not, and whether the barrier is closed.");

class StatusOp : public BarrierKernel {
 public:
  explicit StatusOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kBoth) {}

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    barrier.monitor.Run([&] {
      ctx->set_output(0, tf::Tensor(static_cast<int32_t>(barrier.tuples.ready_size())));
      ctx->set_output(1, tf::Tensor(static_cast<int32_t>(barrier.tuples.incomplete_size())));
      tf::Tensor closed(tf::DT_BOOL, {});
      closed.scalar<bool>()() = barrier.tuples.phase() != Phase::kOpen;
      ctx->set_output(2, std::move(closed));
    });
    return absl::OkStatus();
  }
};

REGISTER_OP("DatabufBarrierClose")
    .Input("handle: resource")
    .Attr("cancel_pending_enqueues: bool = false")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Refuses new keys from now on; with `cancel_pending_enqueues`, all inserts.");

class CloseOp : public BarrierKernel {
 public:
  explicit CloseOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kBoth) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("cancel_pending_enqueues", &cancel_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    barrier.monitor.Run([&] {
      barrier.segments ? barrier.segments->Close(cancel_) : barrier.tuples.Close(cancel_);
    });
    return absl::OkStatus();
  }

  bool cancel_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufBarrier").Device(tf::DEVICE_CPU), BarrierOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierInsertMany").Device(tf::DEVICE_CPU), InsertManyOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierTakeMany").Device(tf::DEVICE_CPU), TakeManyOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierTakeWithin").Device(tf::DEVICE_CPU), TakeManyOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierStatus").Device(tf::DEVICE_CPU), StatusOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierClose").Device(tf::DEVICE_CPU), CloseOp);

}  // namespace
}  // namespace tf_databuf
