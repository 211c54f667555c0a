// The ops that insert sequences into a state saver's barrier, take segments, and save states.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/barrier/barrier_resource.h"
#include "kernels/barrier/rows.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace tf_databuf {
namespace {

REGISTER_OP("DatabufInsertSequence")
    .Input("handle: resource")
    .Input("key: string")
    .Input("length: int64")
    .Input("batch_size: int64")
    .Input("components: component_types")
    .Attr("component_types: list(type) >= 1")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Waits for room, and inserts a sequence. `batch_size` is only held against the capacity.");

class InsertSequenceOp : public WaitingKernel {
 public:
  explicit InsertSequenceOp(tf::OpKernelConstruction* ctx)
      : WaitingKernel(ctx, Accepts::kSegments) {}

 private:
  absl::Status Prepare(tf::OpKernelContext* ctx, BarrierResource& barrier, Plan& plan) override {
    TDB_RETURN_IF_ERROR(CheckScalar(ctx->input(1), "input_key"));
    TDB_ASSIGN_OR_RETURN(const int64_t length, CountIn(ctx->input(2), "input_length"));
    TDB_ASSIGN_OR_RETURN(const int64_t batch_size, CountIn(ctx->input(3), "batch_size"));
    std::vector<tf::Tensor> values;
    for (int i = 4; i < ctx->num_inputs(); ++i) {
      TDB_ASSIGN_OR_RETURN(values.emplace_back(), Copy(ctx->input(i)));
    }
    TDB_ASSIGN_OR_RETURN(const TensorSegment first,
                         barrier.layout.FirstSegment(ctx->input(1).scalar<tf::tstring>()(), length,
                                                     std::move(values)));
    auto& queue = *barrier.segments;
    plan.line = Monitor::kInserts;
    plan.admit = [&queue, batch_size, key = first.sequence->key] {
      TDB_RETURN_IF_ERROR(queue.CheckBatchSize(batch_size));
      return queue.Admit(key);
    };
    plan.attempt = [&queue, &empty = barrier.empty_sequences, first] {
      auto outcome = queue.TryInsert(first.sequence, first.states);
      if (outcome && outcome->ok() && first.sequence->num_segments == 0) {
        empty.Add(absl::StrCat("The sequence ", Quoted(first.sequence->key)));
      }
      return outcome;
    };
    return absl::OkStatus();
  }
};

REGISTER_OP("DatabufTakeSegments")
    .Input("handle: resource")
    .Input("batch_size: int64")
    .Output("size: int32")
    .Output("key: string")
    .Output("next_key: string")
    .Output("sequence: int32")
    .Output("sequence_count: int32")
    .Output("total_length: int32")
    .Output("length: int32")
    .Output("insertion_index: int64")
    .Output("components: component_types")
    .Attr("component_types: list(type) >= 1")
    .Attr("allow_small_batch: bool = false")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("Waits for `batch_size` ready sequences, and takes a segment of each of the earliest.");

class TakeSegmentsOp : public WaitingKernel {
 public:
  explicit TakeSegmentsOp(tf::OpKernelConstruction* ctx) : WaitingKernel(ctx, Accepts::kSegments) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("allow_small_batch", &allow_small_batch_));
  }

 private:
  enum Output {
    kSize,
    kKey,
    kNextKey,
    kSequence,
    kSequenceCount,
    kTotalLength,
    kLength,
    kInsertionIndex,
    kFirstComponent,
  };

  absl::Status Prepare(tf::OpKernelContext* ctx, BarrierResource& barrier, Plan& plan) override {
    TDB_RETURN_IF_ERROR(CheckOutputs(ctx, kFirstComponent, barrier.layout));
    TDB_ASSIGN_OR_RETURN(const int64_t count, CountIn(ctx->input(1), "batch_size"));
    const auto taken = std::make_shared<std::vector<TensorSegment>>();
    plan.attempt = [this, &barrier, count, taken] {
      const auto fits = [&](int component, const tf::Tensor& a, const tf::Tensor& b) {
        return barrier.layout.CheckFit(component, a, b);
      };
      return barrier.segments->TryTake(count, allow_small_batch_, fits, *taken);
    };
    plan.deliver = [ctx, &layout = barrier.layout, taken] {
      TDB_RETURN_IF_ERROR(Describe(ctx, layout.num_unroll, *taken));
      return Gather(ctx, layout, *taken);
    };
    return absl::OkStatus();
  }

  static std::string KeyOf(const Sequence& sequence, int32_t number) {
    if (number == sequence.num_segments) return absl::StrCat("STOP:", sequence.key);
    return absl::StrCat(absl::Dec(number, absl::kZeroPad5), "_of_",
                        absl::Dec(sequence.num_segments, absl::kZeroPad5), ":", sequence.key);
  }

  static absl::Status Describe(tf::OpKernelContext* ctx, int64_t num_unroll,
                               const std::vector<TensorSegment>& segments) {
    ctx->set_output(kSize, tf::Tensor(static_cast<int32_t>(segments.size())));
    const auto keys = [&](Output output, int ahead) {
      return SetVector<tf::tstring>(ctx, output, segments,
                                    [=](auto& s) { return KeyOf(*s.sequence, s.number + ahead); });
    };
    const auto numbers = [&](Output output, auto field) {
      return SetVector<int32_t>(ctx, output, segments, field);
    };
    TDB_RETURN_IF_ERROR(keys(kKey, 0));
    TDB_RETURN_IF_ERROR(keys(kNextKey, 1));
    TDB_RETURN_IF_ERROR(numbers(kSequence, [](auto& s) { return s.number; }));
    TDB_RETURN_IF_ERROR(numbers(kSequenceCount, [](auto& s) { return s.sequence->num_segments; }));
    TDB_RETURN_IF_ERROR(numbers(kTotalLength, [](auto& s) { return s.sequence->length; }));
    TDB_RETURN_IF_ERROR(numbers(kLength, [=](auto& s) {
      return std::clamp<int64_t>(s.sequence->length - s.number * num_unroll, 0, num_unroll);
    }));
    return SetVector<int64_t>(ctx, kInsertionIndex, segments, [](auto& s) { return s.index; });
  }

  static absl::Status Gather(tf::OpKernelContext* ctx, const TupleLayout& layout,
                             const std::vector<TensorSegment>& segments) {
    std::vector<BatchRow> rows;
    for (int i = 0; i < layout.size(); ++i) {
      rows.clear();
      for (const TensorSegment& segment : segments) {
        const int state = i - layout.first_state();
        rows.push_back({state < 0 ? &segment.sequence->inputs[i] : &segment.states[state],
                        int64_t{segment.number} * layout.num_unroll});
      }
      TDB_ASSIGN_OR_RETURN(tf::Tensor batch, layout.Batch(i, rows));
      ctx->set_output(kFirstComponent + i, std::move(batch));
    }
    return absl::OkStatus();
  }

  bool allow_small_batch_;
};

REGISTER_OP("DatabufSaveState")
    .Input("handle: resource")
    .Input("insertion_index: int64")
    .Input("sequence: int32")
    .Input("value: T")
    .Attr("T: type")
    .Attr("state_index: int >= 0")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Stores the value of a state that each of the given segments ended with.");

class SaveStateOp : public BarrierKernel {
 public:
  explicit SaveStateOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kSegments) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("state_index", &state_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    const tf::Tensor &indices = ctx->input(1), &numbers = ctx->input(2), &value = ctx->input(3);
    if (indices.dims() != 1 || indices.shape() != numbers.shape()) {
      return absl::InvalidArgumentError(
          "insertion_index and sequence must be vectors of one length.");
    }
    TDB_RETURN_IF_ERROR(Check(barrier.layout, value, indices.NumElements()));
    std::vector<SegmentQueue<tf::Tensor>::SegmentId> segments;
    const auto index = indices.unaligned_flat<int64_t>();
    const auto number = numbers.unaligned_flat<int32_t>();
    for (int64_t i = 0; i < index.size(); ++i) segments.push_back({index(i), number(i)});
    // The rows share one copy, which saves an aligned allocation for each. None keeps it for long:
    // a sequence that has started goes before all that wait.
    TDB_ASSIGN_OR_RETURN(const tf::Tensor copy, Copy(value));
    std::vector<tf::Tensor> rows;
    rows.reserve(index.size());
    for (int64_t i = 0; i < index.size(); ++i) rows.push_back(copy.SubSlice(i));
    absl::Status status;
    barrier.monitor.Run(
        [&] { status = barrier.segments->Save(state_, segments, std::move(rows)); });
    return status;
  }

  absl::Status Check(const TupleLayout& layout, const tf::Tensor& value, int64_t num_rows) const {
    if (state_ >= layout.num_states) {
      return absl::InvalidArgumentError(absl::StrCat("The state saver has ", layout.num_states,
                                                     " states, and none is ", state_, "."));
    }
    const int component = layout.first_state() + state_;
    const tf::PartialTensorShape& shape = layout.shapes[component];
    if (!shape.unknown_rank() && value.dims() != shape.dims() + 1) {
      // Programs match on this wording, brackets included.
      return absl::InvalidArgumentError(absl::StrCat(
          "[The rank of convert_", layout.names[component], ":0 should be: ", shape.dims() + 1,
          ", shape received:] [", Dimensions(value), "]"));
    }
    return layout.CheckBatch(component, value, num_rows);
  }

  int32_t state_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufInsertSequence").Device(tf::DEVICE_CPU), InsertSequenceOp);
REGISTER_KERNEL_BUILDER(Name("DatabufTakeSegments").Device(tf::DEVICE_CPU), TakeSegmentsOp);
REGISTER_KERNEL_BUILDER(Name("DatabufSaveState").Device(tf::DEVICE_CPU), SaveStateOp);

}  // namespace
}  // namespace tf_databuf
