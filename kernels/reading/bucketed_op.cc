// The op behind tdb.bucketed().

#include "kernels/core/status.h"
#include "kernels/reading/epoch_dataset.h"
#include "kernels/reading/one_snapshot.h"
#include "kernels/reading/planning.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufBucketedDataset")
    .Input("folder: string")
    .Input("batch_tokens: int64")
    .Input("drop_long: bool")
    .Input("seed: int64")
    .Input("shard_index: int64")
    .Input("num_shards: int64")
    .Input("epoch: int64")
    .Input("num_epochs: int64")
    .Output("handle: variant")
    .Attr("identity: string")
    .Attr("by: list(int)")
    .Attr("boundaries: list(int)")
    .Attr("columns: list(int)")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("empty_variants: list(string) = []")
    .SetDoNotOptimize()  // Each has an epoch counter of its own.
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
Padded batches of a finished snapshot's rows of similar length.

identity: What the snapshot has to hold; empty for anything.
by: The columns whose first dimensions count towards `batch_tokens`.
boundaries: For each boundary, a width for each of `by`. May be empty.
empty_variants: As for DatabufReaderDataset.
)doc");

class BucketedDataset : public EpochDataset {
 public:
  using EpochDataset::EpochDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    BucketOptions options;
    Batching batching;
    int64_t seed = 0;
    TDB_ASSIGN_OR_RETURN(const std::string folder, StringArgument(ctx, "folder"));
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "drop_long", &options.drop_long));
    TDB_RETURN_IF_ERROR(ParseIntegers(ctx, {{"batch_tokens", &options.batch_tokens},
                                            {"seed", &seed},
                                            {"shard_index", &batching.shard_index},
                                            {"num_shards", &batching.num_shards}}));
    TDB_RETURN_IF_ERROR(batching.Validate());
    const tf::NodeDef& node = ctx->op_kernel().def();
    std::vector<int> columns;
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "by", &options.columns));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "boundaries", &options.boundaries));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "columns", &columns));

    Reading reading;
    TDB_ASSIGN_OR_RETURN(reading.source, SourceIn(ctx, folder, columns));
    TDB_ASSIGN_OR_RETURN(
        reading.gatherer,
        Gatherer::Create(reading.source->schema, OutputsOf(columns, {}, /*is_batched=*/true)));
    const RowSource& source = *reading.source;
    const Ordering ordering{"snapshot " + source.identity, source.rows(), source.bytes,
                            /*shuffle=*/true, seed};
    TDB_ASSIGN_OR_RETURN(reading.plan, PlanBuckets(reading.source, ordering, options, batching));
    return ConfigureEpochs(ctx, std::move(reading));
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufBucketedDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<BucketedDataset>);

}  // namespace
}  // namespace tf_databuf
