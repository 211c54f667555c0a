// The ops behind views, packing and mixtures.

#include <algorithm>

#include "kernels/core/rows/recipe.h"
#include "kernels/core/status.h"
#include "kernels/reading/epoch_dataset.h"
#include "kernels/reading/instructions.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

REGISTER_OP("DatabufStreamDataset")
    .Input("folders: string")
    .Input("recipe: string")
    .Input("arrays: Tarrays")
    .Input("instructions: string")
    .Input("start: int64")
    .Input("epoch: int64")
    .Input("num_epochs: int64")
    .Output("handle: variant")
    .Attr("identity: string")
    .Attr("Tarrays: list({int64}) >= 0")
    .Attr("column_names: list(string)")
    .Attr("column_types: list(type) >= 0")
    .Attr("column_shapes: list(shape)")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("empty_variants: list(string) = []")
    .SetDoNotOptimize()  // Each has an epoch counter of its own.
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
Any plan over any view of finished snapshots.

recipe: JSON that says which rows exist. It refers to `folders` and `arrays` by number.
instructions: JSON that says which rows come at each position, and what is made of them.
start: How many rows of the whole job come before the first element.
identity: Stands for the first three inputs in a snapshot's key.
empty_variants: As for DatabufReaderDataset.
)doc");

REGISTER_OP("DatabufCountMixture")
    .Input("mixture: string")
    .Input("rows: int64")
    .Output("counts: int64")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("How many of a mixture's first rows each source gives, from JSON with its stages.");

class StreamDataset : public EpochDataset {
 public:
  using EpochDataset::EpochDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    const tf::NodeDef& node = ctx->op_kernel().def();
    tf::DataTypeVector dtypes;
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "column_types", &dtypes));
    TDB_ASSIGN_OR_RETURN(Schema schema, SchemaOf(node, dtypes));
    TDB_ASSIGN_OR_RETURN(const Json::Value recipe, JsonArgument(ctx, "recipe"));
    TDB_ASSIGN_OR_RETURN(const Json::Value instructions, JsonArgument(ctx, "instructions"));
    int64_t start = 0;
    TDB_RETURN_IF_ERROR(tf::data::ParseScalarArgument(ctx, "start", &start));
    TDB_ASSIGN_OR_RETURN(RowSource source, SourceFrom(recipe, std::move(schema), Attached()));
    TDB_ASSIGN_OR_RETURN(Reading reading,
                         ReadingFrom(instructions, std::make_shared<RowSource>(std::move(source))));
    return ConfigureEpochs(ctx, std::move(reading), start);
  }

 protected:
  // That of the older op which gives the same rows, so that each restores the other's checkpoints.
  absl::string_view IteratorName() const override { return "DatabufReader"; }

 private:
  Attachments Attached() const {
    const auto folders = recipe_.input("folders")[0].flat<tf::tstring>();
    const auto arrays = std::make_shared<std::vector<tf::Tensor>>(recipe_.input("arrays"));
    Attachments attachments{
        {folders.data(), folders.data() + folders.size()}, {}, arrays, OpenTablesFor};
    for (const tf::Tensor& array : *arrays) {
      attachments.arrays.emplace_back(static_cast<const int64_t*>(array.data()),
                                      array.NumElements());
    }
    return attachments;
  }
};

absl::Status CountMixture(tf::OpKernelContext* ctx) {
  TDB_ASSIGN_OR_RETURN(const Json::Value mixture, JsonArgument(ctx, "mixture"));
  int64_t rows = 0;
  TDB_RETURN_IF_ERROR(tf::data::ParseScalarArgument(ctx, "rows", &rows));
  if (rows < 0 || rows > kMaxRows)
    return absl::InvalidArgumentError("A mixture has from 0 to 2^48 rows.");
  TDB_ASSIGN_OR_RETURN(const Schedule schedule, ScheduleFrom(mixture));
  TDB_ASSIGN_OR_RETURN(const Shares shares, Shares::Create(schedule.stages));
  const std::vector<int64_t> counts = shares.CountsBefore(rows);
  tf::Tensor* output = nullptr;
  TDB_RETURN_IF_ERROR(ctx->allocate_output(0, {static_cast<int64_t>(counts.size())}, &output));
  std::copy(counts.begin(), counts.end(), output->flat<int64_t>().data());
  return absl::OkStatus();
}

REGISTER_KERNEL_BUILDER(Name("DatabufStreamDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<StreamDataset>);
REGISTER_KERNEL_BUILDER(Name("DatabufCountMixture").Device(tf::DEVICE_CPU),
                        FunctionOp<CountMixture>);

}  // namespace
}  // namespace tf_databuf
