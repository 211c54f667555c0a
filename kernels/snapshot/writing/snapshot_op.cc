#include <algorithm>

#include "kernels/core/status.h"
#include "kernels/snapshot/writing/snapshot_dataset.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufSnapshotDataset")
    .Input("input_dataset: variant")
    .Input("path: string")
    .Input("reader_func_args: Treader_func_args")
    .Input("shard_func_args: Tshard_func_args")
    .Input("batch_size: int64")
    .Input("drop_remainder: bool")
    .Input("padded_shapes: N * int64")
    .Input("padding_values: Tpadding_values")
    .Input("pinned_key: Tpinned_key")
    .Output("handle: variant")
    .Attr("reader_func: list(func)")
    .Attr("shard_func: list(func)")
    .Attr("key: string")
    .Attr("code: list(string)")
    .Attr("check_sources: bool")
    .Attr("compression: string")
    .Attr("policy: string")
    .Attr("element_spec: string")
    .Attr("column_names: list(string)")
    .Attr("column_shapes: list(shape)")
    .Attr("Treader_func_args: list(type) >= 0")
    .Attr("Tshard_func_args: list(type) >= 0")
    .Attr("N: int >= 0")
    .Attr("Tpadding_values: list(type) >= 0")
    .Attr("Tpinned_key: list(type) >= 0")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("sources: list(string) = []")
    .Attr("python_values: string = '{}'")
    .Attr("obstacle: string = ''")
    .Attr("labels: string = '{}'")
    .Attr("takes_batches: bool = false")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
The rows of `input_dataset`, stored by the first pass and read by the later ones.

batch_size: 0 yields single rows.
padded_shapes: None, unless batches are padded.
pinned_key: Empty from Python. A copy of the dataset finds here the key of the original.
reader_func: At most one function, from the snapshot's folder and its number of shards to a dataset.
shard_func: At most one function, from a row to an int64.
key: A name that replaces the computed key, or empty.
code: Each py_function token of the input, followed by the digest of its code.
policy: JSON; see ParsePolicy(). It may also have a "write_path" that replaces `path` for writing,
  and the limits "reader_threads", "reader_blocks", "writer_threads" and "writer_blocks".
element_spec: JSON that is stored for Snapshot.open().
sources: Files, folders and patterns that count as source files, besides those that are found.
python_values: JSON with the digests of the values behind `code`, by name. Only for messages.
obstacle: Why the input might give other rows after a restore, if it might. Such a pass is not stored.
labels: JSON that is stored for Snapshot.open(), and is no part of the key.
takes_batches: Whether the input yields whole batches. Only materialize can run such a dataset.
)doc");

// A branch or a loop is such a call, and any other may hide one.
bool CallsFunctions(const std::string& name, const tf::FunctionLibraryDefinition& library) {
  const tf::FunctionDef* function = library.Find(name);
  if (function == nullptr) return false;
  const auto is_function = [](const auto& attr) {
    return attr.second.has_func() || attr.second.list().func_size() > 0;
  };
  return std::any_of(function->node_def().begin(), function->node_def().end(),
                     [&](const tf::NodeDef& node) {
                       return library.Contains(node.op()) ||
                              std::any_of(node.attr().begin(), node.attr().end(), is_function);
                     });
}

class SnapshotDatasetOp : public data::DatasetOpKernel {
 public:
  explicit SnapshotDatasetOp(tf::OpKernelConstruction* ctx) : DatasetOpKernel(ctx) {
    OP_REQUIRES_OK(ctx, ReadFunction(ctx, "reader_func", &functions_.reader_func));
    OP_REQUIRES_OK(ctx, ReadFunction(ctx, "shard_func", &functions_.shard_func));
  }

 protected:
  void MakeDataset(tf::OpKernelContext* ctx, data::DatasetBase** output) override {
    EmitDataset<SnapshotDataset>(ctx, output, functions_);
  }

 private:
  static absl::Status ReadFunction(tf::OpKernelConstruction* ctx, const char* attr,
                                   std::shared_ptr<data::FunctionMetadata>* function) {
    std::vector<tf::NameAttrList> given;
    TDB_RETURN_IF_ERROR(ctx->GetAttr(attr, &given));
    if (given.empty()) return absl::OkStatus();
    if (given.size() > 1)
      return absl::InvalidArgumentError(absl::StrCat(attr, " is one function."));
    // A call for each row is cheaper on the caller's thread, whose executor has no control flow.
    const bool parallel =
        CallsFunctions(given[0].name(), *ctx->function_library()->GetFunctionLibraryDefinition());
    return data::FunctionMetadata::Create(ctx, std::move(given[0]),
                                          {/*use_inter_op_parallelism=*/parallel}, function);
  }

  SnapshotFunctions functions_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufSnapshotDataset").Device(tf::DEVICE_CPU), SnapshotDatasetOp);

}  // namespace
}  // namespace tf_databuf
