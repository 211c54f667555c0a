// A dataset that keeps each sequence in one batch row, and refills a row when its sequence ends.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/barrier/empty_sequences.h"
#include "kernels/barrier/lanes.h"
#include "kernels/core/format_version.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op.h"

namespace tf_databuf {
namespace {

namespace data = ::tensorflow::data;

constexpr int64_t kSegmentFormatVersion = 1;
constexpr int64_t kMaxSize = int64_t{1} << 24;  // Of num_unroll and of batch_size.
constexpr int kNumMarks = 3;

REGISTER_OP("DatabufSegmentDataset")
    .Input("input_dataset: variant")
    .Output("handle: variant")
    .Attr("num_unroll: int >= 1")
    .Attr("batch_size: int >= 1")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"(Batches of segments of the input's sequences.

An element has the input's components, and then three boolean marks: the rows whose sequence starts,
the rows whose sequence ends, and the steps that are no padding. A component that is a
scalar belongs to the whole sequence; the others have time first.)");

class SegmentDataset : public data::DatasetBase {
 public:
  SegmentDataset(tf::OpKernelContext* ctx, const DatasetBase* input, int64_t num_unroll,
                 int64_t batch_size, std::vector<tf::PartialTensorShape> shapes)
      : DatasetBase(data::DatasetContext(ctx)),
        input_(input),
        num_unroll_(num_unroll),
        batch_size_(batch_size),
        dtypes_(input->output_dtypes()),
        shapes_(std::move(shapes)) {
    input_->Ref();
    dtypes_.insert(dtypes_.end(), kNumMarks, tf::DT_BOOL);
  }
  ~SegmentDataset() override { input_->Unref(); }

  const tf::DataTypeVector& output_dtypes() const override { return dtypes_; }
  const std::vector<tf::PartialTensorShape>& output_shapes() const override { return shapes_; }
  std::string DebugString() const override { return "DatabufSegmentDataset"; }
  absl::Status CheckExternalState() const override { return input_->CheckExternalState(); }

  int64_t CardinalityInternal(data::CardinalityOptions options) const override {
    const int64_t sequences = input_->Cardinality(options);
    return sequences > 0 ? data::kUnknownCardinality : sequences;
  }

  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    inputs->push_back(input_);
    return absl::OkStatus();
  }

 protected:
  std::unique_ptr<data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override {
    return std::make_unique<Iterator>(Iterator::Params{this, prefix + "::DatabufSegment"});
  }

  absl::Status AsGraphDefInternal(data::SerializationContext* ctx, DatasetGraphDefBuilder* builder,
                                  tf::Node** output) const override {
    tf::Node* input = nullptr;
    TDB_RETURN_IF_ERROR(builder->AddInputDataset(ctx, input_, &input));
    tf::AttrValue num_unroll, batch_size;
    builder->BuildAttrValue(num_unroll_, &num_unroll);
    builder->BuildAttrValue(batch_size_, &batch_size);
    return builder->AddDataset(this, {input},
                               {{"num_unroll", num_unroll}, {"batch_size", batch_size}}, output);
  }

 private:
  class Iterator : public data::DatasetIterator<SegmentDataset> {
   public:
    explicit Iterator(const Params& params)
        : DatasetIterator(params),
          lanes_(dataset()->input_->output_dtypes(), dataset()->batch_size_,
                 dataset()->num_unroll_) {}

    bool SymbolicCheckpointCompatible() const override { return true; }

    absl::Status Initialize(data::IteratorContext* ctx) override {
      MutexLock lock(mutex_);
      return dataset()->input_->MakeIterator(ctx, this, prefix(), &input_);
    }

    absl::Status GetNextInternal(data::IteratorContext* ctx, std::vector<tf::Tensor>* batch,
                                 bool* end) override {
      MutexLock lock(mutex_);
      *end = false;
      for (int64_t row = 0; row < lanes_.size(); ++row) {
        while (!lanes_[row].busy() && !exhausted_) {
          std::vector<tf::Tensor> element;
          bool exhausted = false;  // Unspecified after an error.
          TDB_RETURN_IF_ERROR(input_->GetNext(ctx, &element, &exhausted));
          exhausted_ = exhausted;
          if (exhausted) break;
          TDB_RETURN_IF_ERROR(lanes_.Fill(row, std::move(element), 0));
          if (!lanes_[row].busy()) empty_sequences_.Add("segment: a sequence");
        }
      }
      *end = !lanes_.any_busy();
      if (*end) return absl::OkStatus();
      TDB_ASSIGN_OR_RETURN(*batch, lanes_.Advance());
      return absl::OkStatus();
    }

   protected:
    std::shared_ptr<data::model::Node> CreateNode(data::IteratorContext* ctx,
                                                  data::model::Node::Args args) const override {
      return data::model::MakeUnknownRatioNode(std::move(args));
    }

    absl::Status SaveInternal(data::SerializationContext* ctx,
                              data::IteratorStateWriter* writer) override {
      MutexLock lock(mutex_);
      TDB_RETURN_IF_ERROR(writer->WriteScalar(prefix(), "format_version", kSegmentFormatVersion));
      for (const auto& [name, value] : Settings()) {
        TDB_RETURN_IF_ERROR(writer->WriteScalar(prefix(), name, value));
      }
      TDB_RETURN_IF_ERROR(writer->WriteScalar(prefix(), "exhausted", int64_t{exhausted_}));
      for (int64_t row = 0; row < lanes_.size(); ++row) {
        const Lanes::Lane& lane = lanes_[row];
        TDB_RETURN_IF_ERROR(writer->WriteScalar(prefix(), absl::StrCat("position_", row),
                                                lane.busy() ? lane.position : -1));
        for (size_t i = 0; i < lane.components.size(); ++i) {
          TDB_RETURN_IF_ERROR(
              writer->WriteTensor(prefix(), absl::StrCat("row_", row, "_", i), lane.components[i]));
        }
      }
      // Even when it is exhausted: it may know which epoch comes next.
      return SaveInput(ctx, writer, input_);
    }

    absl::Status RestoreInternal(data::IteratorContext* ctx,
                                 data::IteratorStateReader* reader) override {
      MutexLock lock(mutex_);
      int64_t saved;
      TDB_RETURN_IF_ERROR(reader->ReadScalar(prefix(), "format_version", &saved));
      TDB_RETURN_IF_ERROR(
          CheckFormatVersion("segment: the checkpoint", saved, kSegmentFormatVersion));
      for (const auto& [name, value] : Settings()) {
        TDB_RETURN_IF_ERROR(reader->ReadScalar(prefix(), name, &saved));
        if (saved != value) {
          return absl::InvalidArgumentError(absl::StrCat(
              "segment: the checkpoint has ", name, " ", saved, ", but this dataset has ", value,
              ". Restore it into the pipeline that saved it."));
        }
      }
      TDB_RETURN_IF_ERROR(reader->ReadScalar(prefix(), "exhausted", &saved));
      exhausted_ = saved != 0;
      lanes_.Clear();
      for (int64_t row = 0; row < lanes_.size(); ++row) {
        TDB_RETURN_IF_ERROR(reader->ReadScalar(prefix(), absl::StrCat("position_", row), &saved));
        if (saved < 0) continue;
        std::vector<tf::Tensor> element(dataset()->input_->output_dtypes().size());
        for (size_t i = 0; i < element.size(); ++i) {
          TDB_RETURN_IF_ERROR(reader->ReadTensor(ctx->flr(), prefix(),
                                                 absl::StrCat("row_", row, "_", i), &element[i]));
        }
        TDB_RETURN_IF_ERROR(lanes_.Fill(row, std::move(element), saved));
      }
      return RestoreInput(ctx, reader, input_);
    }

   private:
    std::vector<std::pair<std::string, int64_t>> Settings() const {
      return {{"num_unroll", dataset()->num_unroll_}, {"batch_size", dataset()->batch_size_}};
    }

    Mutex mutex_;
    std::unique_ptr<data::IteratorBase> input_ ABSL_GUARDED_BY(mutex_);
    bool exhausted_ ABSL_GUARDED_BY(mutex_) = false;
    Lanes lanes_ ABSL_GUARDED_BY(mutex_);
    EmptySequences empty_sequences_ ABSL_GUARDED_BY(mutex_);
  };

  const DatasetBase* const input_;
  const int64_t num_unroll_;
  const int64_t batch_size_;
  tf::DataTypeVector dtypes_;
  const std::vector<tf::PartialTensorShape> shapes_;
};

class SegmentDatasetOp : public data::UnaryDatasetOpKernel {
 public:
  explicit SegmentDatasetOp(tf::OpKernelConstruction* ctx) : UnaryDatasetOpKernel(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_unroll", &num_unroll_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("batch_size", &batch_size_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("output_shapes", &shapes_));
    OP_REQUIRES(ctx, num_unroll_ <= kMaxSize && batch_size_ <= kMaxSize,
                absl::InvalidArgumentError(
                    absl::StrCat("segment: num_unroll and batch_size are limited to ", kMaxSize)));
  }

 private:
  void MakeDataset(tf::OpKernelContext* ctx, data::DatasetBase* input,
                   data::DatasetBase** output) override {
    OP_REQUIRES(ctx, shapes_.size() == input->output_dtypes().size() + kNumMarks,
                absl::InvalidArgumentError("segment: output_shapes does not fit the input."));
    *output = new SegmentDataset(ctx, input, num_unroll_, batch_size_, shapes_);
  }

  int64_t num_unroll_;
  int64_t batch_size_;
  std::vector<tf::PartialTensorShape> shapes_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufSegmentDataset").Device(tf::DEVICE_CPU), SegmentDatasetOp);

}  // namespace
}  // namespace tf_databuf
