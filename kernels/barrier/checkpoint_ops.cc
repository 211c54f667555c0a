// A barrier's contents as a vector of strings, with numbers in decimal:
//
//   format version, layout signature, next index, phase
//   for each tuple:     key, index, its components
//   for each sequence:  key, index, length, number of the next segment, its components
//
// Both are listed earliest first. A component is a TensorProto, or empty if it is missing.

#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/barrier/barrier_resource.h"
#include "kernels/core/format_version.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace tf_databuf {
namespace {

constexpr int64_t kBarrierFormatVersion = 1;
constexpr int64_t kFirstIndex = Barrier<tf::Tensor>::kFirstIndex;

struct SavedContents {
  int64_t next_index;
  Phase phase;
  std::vector<Tuple> tuples;
  std::vector<TensorSegment> segments;
};

absl::Status AppendField(const tf::Tensor& tensor, std::vector<std::string>& fields) {
  tf::TensorProto proto;
  tensor.AsProtoTensorContent(&proto);
  if (proto.SerializeToString(&fields.emplace_back())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("Cannot checkpoint a value of shape ",
                                                 tensor.shape().DebugString(),
                                                 ": the limit for one value is 2 GiB."));
}

absl::StatusOr<std::vector<std::string>> Encode(const TupleLayout& layout,
                                                const SavedContents& contents) {
  std::vector<std::string> fields = {absl::StrCat(kBarrierFormatVersion), layout.Signature(),
                                     absl::StrCat(contents.next_index),
                                     absl::StrCat(static_cast<int>(contents.phase))};
  for (const Tuple& tuple : contents.tuples) {
    fields.insert(fields.end(), {tuple.key, absl::StrCat(tuple.index)});
    for (const auto& value : tuple.values) {
      if (value) {
        TDB_RETURN_IF_ERROR(AppendField(*value, fields));
      } else {
        fields.emplace_back();
      }
    }
  }
  for (const auto& [sequence, index, number, states] : contents.segments) {
    fields.insert(fields.end(), {sequence->key, absl::StrCat(index), absl::StrCat(sequence->length),
                                 absl::StrCat(number)});
    for (const tf::Tensor& input : sequence->inputs)
      TDB_RETURN_IF_ERROR(AppendField(input, fields));
    for (const tf::Tensor& state : states) TDB_RETURN_IF_ERROR(AppendField(state, fields));
  }
  return fields;
}

class Decoder {
 public:
  Decoder(const TupleLayout& layout, const tf::Tensor& fields)
      : layout_(layout),
        next_(fields.unaligned_flat<tf::tstring>().data()),
        end_(next_ + fields.NumElements()) {}

  absl::StatusOr<SavedContents> Decode() {
    TDB_ASSIGN_OR_RETURN(const int64_t version, Number(0, int64_t{1} << 62));
    TDB_RETURN_IF_ERROR(
        CheckFormatVersion("The barrier's checkpoint", version, kBarrierFormatVersion));
    TDB_RETURN_IF_ERROR(CheckSignature());
    TDB_ASSIGN_OR_RETURN(contents_.next_index, Number(kFirstIndex, int64_t{1} << 62));
    TDB_ASSIGN_OR_RETURN(const int phase, Number(0, static_cast<int>(Phase::kCancelled) + 1));
    contents_.phase = static_cast<Phase>(phase);
    while (next_ != end_) TDB_RETURN_IF_ERROR(layout_.has_segments() ? AddSegment() : AddTuple());
    return std::move(contents_);
  }

 private:
  static absl::Status Damaged(absl::string_view what) {
    return absl::DataLossError(absl::StrCat("The barrier's checkpoint is damaged: ", what, "."));
  }

  absl::StatusOr<std::string> Text() {
    if (next_ == end_) return Damaged("it ends early");
    return std::string(*next_++);
  }

  absl::Status CheckSignature() {
    const std::string ours = layout_.Signature();
    TDB_ASSIGN_OR_RETURN(const std::string saved, Text());
    if (saved == ours) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "The checkpoint and the barrier differ in their components. Saved: ", Quoted(saved),
        ". Expected: ", Quoted(ours), ". Restore it into a barrier like the one that saved it."));
  }

  // A number in [low, high).
  absl::StatusOr<int64_t> Number(int64_t low, int64_t high) {
    TDB_ASSIGN_OR_RETURN(const std::string text, Text());
    int64_t number;
    if (absl::SimpleAtoi(text, &number) && low <= number && number < high) return number;
    return Damaged(absl::StrCat(Quoted(text), " is not a number in [", low, ", ", high, ")"));
  }

  absl::StatusOr<std::optional<tf::Tensor>> Value(int component) {
    TDB_ASSIGN_OR_RETURN(const std::string bytes, Text());
    if (bytes.empty()) return std::nullopt;
    tf::TensorProto proto;
    tf::Tensor value;
    if (!proto.ParseFromString(bytes) || proto.dtype() != layout_.dtypes[component] ||
        !value.FromProto(proto)) {
      return Damaged("a value cannot be read");
    }
    TDB_RETURN_IF_ERROR(layout_.Check(component, value));
    return value;
  }

  absl::Status AddTuple() {
    Tuple tuple;
    TDB_ASSIGN_OR_RETURN(tuple.key, Text());
    TDB_ASSIGN_OR_RETURN(tuple.index, Number(kFirstIndex, contents_.next_index));
    tuple.position = contents_.tuples.size();
    for (int i = 0; i < layout_.size(); ++i) {
      TDB_ASSIGN_OR_RETURN(tuple.values.emplace_back(), Value(i));
    }
    if (!tuple.complete() && !keys_.insert(tuple.key).second) return Damaged("a key is repeated");
    contents_.tuples.push_back(std::move(tuple));
    return absl::OkStatus();
  }

  absl::Status AddSegment() {
    constexpr int64_t kLimit = int64_t{1} << 31;
    auto& segments = contents_.segments;
    TDB_ASSIGN_OR_RETURN(const std::string key, Text());
    TDB_ASSIGN_OR_RETURN(
        const int64_t index,
        Number(segments.empty() ? kFirstIndex : segments.back().index + 1, contents_.next_index));
    TDB_ASSIGN_OR_RETURN(const int64_t length, Number(0, kLimit));
    TDB_ASSIGN_OR_RETURN(const int64_t number, Number(0, kLimit));
    std::vector<tf::Tensor> values;
    for (int i = 0; i < layout_.size(); ++i) {
      TDB_ASSIGN_OR_RETURN(std::optional<tf::Tensor> value, Value(i));
      if (!value) return Damaged("a value is missing");
      values.push_back(*std::move(value));
    }
    TDB_ASSIGN_OR_RETURN(TensorSegment segment,
                         layout_.FirstSegment(key, length, std::move(values)));
    if (number >= segment.sequence->num_segments) return Damaged("a sequence is past its end");
    if (!keys_.insert(key).second) return Damaged("a key is repeated");
    segment.index = index;
    segment.number = number;
    segments.push_back(std::move(segment));
    return absl::OkStatus();
  }

  const TupleLayout& layout_;
  const tf::tstring* next_;
  const tf::tstring* const end_;
  SavedContents contents_;
  std::unordered_set<std::string> keys_;
};

REGISTER_OP("DatabufBarrierExport")
    .Input("handle: resource")
    .Output("contents: string")
    .SetShapeFn([](tf::shape_inference::InferenceContext* c) {
      c->set_output(0, c->Vector(c->UnknownDim()));
      return absl::OkStatus();
    })
    .Doc("Everything in the barrier at one instant.");

class ExportOp : public BarrierKernel {
 public:
  explicit ExportOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kBoth) {}

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    SavedContents contents;
    barrier.monitor.Run([&] {
      contents = {barrier.tuples.next_index(), barrier.tuples.phase()};
      if (barrier.segments) {
        contents.segments = barrier.segments->Segments();
      } else {
        contents.tuples = barrier.tuples.Tuples();
      }
    });
    TDB_ASSIGN_OR_RETURN(const auto fields, Encode(barrier.layout, contents));
    return SetVector<tf::tstring>(ctx, 0, fields, [](auto& field) -> auto& { return field; });
  }
};

REGISTER_OP("DatabufBarrierImport")
    .Input("handle: resource")
    .Input("contents: string")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Replaces everything in the barrier, or fails and changes nothing.");

class ImportOp : public BarrierKernel {
 public:
  explicit ImportOp(tf::OpKernelConstruction* ctx) : BarrierKernel(ctx, Accepts::kBoth) {}

 private:
  absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) override {
    TDB_RETURN_IF_ERROR(CheckVector(ctx->input(1), "contents"));
    TDB_ASSIGN_OR_RETURN(SavedContents contents, Decoder(barrier.layout, ctx->input(1)).Decode());
    barrier.monitor.Run([&] {
      if (barrier.segments) {
        barrier.segments->Reset(contents.next_index, contents.phase);
        for (TensorSegment& segment : contents.segments)
          barrier.segments->Place(std::move(segment));
      } else {
        barrier.tuples.Reset(contents.next_index, contents.phase);
        for (Tuple& tuple : contents.tuples) barrier.tuples.Place(std::move(tuple));
      }
    });
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufBarrierExport").Device(tf::DEVICE_CPU), ExportOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBarrierImport").Device(tf::DEVICE_CPU), ImportOp);

}  // namespace
}  // namespace tf_databuf
