// The ops behind Snapshot.dataset() and Snapshot.gather().

#include "kernels/core/plans/row_order.h"
#include "kernels/core/status.h"
#include "kernels/reading/epoch_dataset.h"
#include "kernels/reading/one_snapshot.h"
#include "kernels/reading/stored_shards.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset_stateful_op_allowlist.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufReaderDataset")
    .Input("folder: string")
    .Input("stored_shard: int64")
    .Input("batch_size: int64")
    .Input("drop_remainder: bool")
    .Input("shuffle: bool")
    .Input("seed: int64")
    .Input("shuffle_window: int64")
    .Input("shard_index: int64")
    .Input("num_shards: int64")
    .Input("epoch: int64")
    .Input("num_epochs: int64")
    .Output("handle: variant")
    .Attr("identity: string")
    .Attr("columns: list(int)")
    .Attr("flat_columns: list(int)")
    .Attr("with_seeds: bool")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("empty_variants: list(string) = []")
    .SetDoNotOptimize()  // Each has an epoch counter of its own.
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
The rows of a finished snapshot.

stored_shard: -1, or the rank of the one shard on disk to read.
batch_size: 0 yields single rows.
identity: What the snapshot has to hold; empty for anything.
flat_columns: Those of `columns` that come as flat values and shapes instead of padded.
empty_variants: For each variant output, a serialized tensor that is its batch of no rows, or "".
)doc");

REGISTER_OP("DatabufGather")
    .Input("reader: variant")
    .Input("indices: int64")
    .Output("components: output_types")
    .Attr("output_types: list(type) >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("The element that a DatabufReaderDataset would make of the rows at `indices`.");

class ReaderDataset : public EpochDataset {
 public:
  using EpochDataset::EpochDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    TDB_ASSIGN_OR_RETURN(const std::string folder, StringArgument(ctx, "folder"));
    int64_t stored_shard = -1;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "stored_shard", &stored_shard));
    const absl::Status status = Open(ctx, folder, stored_shard);
    if (!status.ok() && stored_shard != -1) ++StoredShards::Of(folder)->lost;
    return status;
  }

 private:
  absl::Status Open(tf::OpKernelContext* ctx, const std::string& folder, int64_t stored_shard) {
    Reading reading;
    Batching batching;
    Ordering ordering;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "drop_remainder", &batching.drop_remainder));
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "shuffle", &ordering.shuffle));
    TDB_RETURN_IF_ERROR(ParseIntegers(ctx, {{"batch_size", &batching.batch_size},
                                            {"seed", &ordering.seed},
                                            {"shuffle_window", &ordering.window_bytes},
                                            {"shard_index", &batching.shard_index},
                                            {"num_shards", &batching.num_shards}}));
    reading.is_batched = batching.batch_size != 0;
    if (!reading.is_batched) batching.batch_size = 1;
    TDB_RETURN_IF_ERROR(batching.Validate());
    if (ordering.window_bytes < 0)
      return absl::InvalidArgumentError("shuffle_window must be positive.");

    const tf::NodeDef& node = ctx->op_kernel().def();
    std::vector<int> columns, flat;
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "with_seeds", &reading.with_seeds));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "flat_columns", &flat));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "columns", &columns));
    TDB_ASSIGN_OR_RETURN(reading.source, SourceIn(ctx, folder, columns, stored_shard));
    TDB_ASSIGN_OR_RETURN(
        reading.gatherer,
        Gatherer::Create(reading.source->schema, OutputsOf(columns, flat, reading.is_batched)));

    ordering.name = "snapshot " + reading.source->identity;
    ordering.rows = reading.source->rows();
    ordering.bytes = reading.source->bytes;
    ordering.with_seeds = reading.with_seeds;
    if (stored_shard != -1) {
      absl::StrAppend(&ordering.name, ", ", ordering.rows, " rows of shard ", stored_shard);
      // A reader_func opens every shard, and so would look at every file once for each.
      reading.check = OpenTables::Check::kSomeFiles;
    }
    reading.plan = InBatches(RowOrder(std::move(ordering)), batching, reading.is_batched);
    return ConfigureEpochs(ctx, std::move(reading));
  }
};

class GatherOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    data::DatasetBase* dataset = nullptr;
    OP_REQUIRES_OK(ctx, data::GetDatasetFromVariantTensor(ctx->input(0), &dataset));
    const auto* reader = dynamic_cast<const EpochDataset*>(dataset);
    const tf::Tensor& indices = ctx->input(1);
    OP_REQUIRES(ctx, reader != nullptr && indices.dims() <= 1,
                absl::InvalidArgumentError("gather takes a reader and a vector of indices."));
    std::vector<tf::Tensor> tensors;
    const absl::Span<const int64_t> rows(static_cast<int64_t*>(indices.data()),
                                         indices.NumElements());
    OP_REQUIRES_OK(ctx, reader->reading().Gather(rows, ctx->get_allocator({}), &tensors));
    OP_REQUIRES(ctx,
                reader->output_dtypes() == output_types() &&
                    static_cast<int>(tensors.size()) == num_outputs(),
                absl::InvalidArgumentError("output_types are not the reader's."));
    for (int i = 0; i < num_outputs(); ++i) ctx->set_output(i, std::move(tensors[i]));
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufReaderDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<ReaderDataset>);
REGISTER_KERNEL_BUILDER(Name("DatabufGather").Device(tf::DEVICE_CPU), GatherOp);
ALLOW_STATEFUL_OP_FOR_DATASET_FUNCTIONS("DatabufGather");

}  // namespace
}  // namespace tf_databuf
