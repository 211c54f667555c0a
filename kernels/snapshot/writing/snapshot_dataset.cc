#include "kernels/snapshot/writing/snapshot_dataset.h"

#include <set>

#include "absl/strings/match.h"
#include "kernels/core/plans/batching.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/function_op.h"
#include "kernels/snapshot/writing/snapshot_iterator.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

// A rewrite fills the hint in for each worker, after the key has been computed from the original.
absl::Status RefuseShardHints(const data::DatasetBase* input) {
  std::set<const data::DatasetBase*> seen;
  for (std::vector<const data::DatasetBase*> todo = {input}; !todo.empty();) {
    const data::DatasetBase* dataset = todo.back();
    todo.pop_back();
    if (!seen.insert(dataset).second) continue;
    // Nothing else tells a dataset's arguments without serializing its input.
    if (dataset->type_string() == "ShardDataset" &&
        absl::StrContains(dataset->DebugString(), "(-1,")) {
      return absl::InvalidArgumentError(
          "A snapshot's input cannot be sharded by SHARD_HINT: each worker would store its share "
          "as the whole. Shard after the snapshot, or by the worker's own numbers.");
    }
    dataset->InputDatasets(&todo).IgnoreError();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SnapshotDataset::Configure(tf::OpKernelContext* ctx,
                                        const SnapshotFunctions& functions) {
  TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(0), &input_));
  const tf::NodeDef& node = ctx->op_kernel().def();
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "takes_batches", &takes_batches_));
  TDB_RETURN_IF_ERROR(ExpectOutputs(takes_batches_ ? output_dtypes() : input_->output_dtypes()));
  TDB_RETURN_IF_ERROR(RefuseShardHints(input_));
  const auto capture = [&](const auto& function, const std::string& arguments, auto* captured) {
    if (function) return data::CapturedFunction::Create(ctx, function, arguments, captured);
    if (recipe_.input(arguments).empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(arguments, " are given without a function."));
  };
  TDB_RETURN_IF_ERROR(capture(functions.reader_func, "reader_func_args", &reader_func_));
  TDB_RETURN_IF_ERROR(capture(functions.shard_func, "shard_func_args", &shard_func_));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "obstacle", &obstacle_));
  TDB_RETURN_IF_ERROR(destination_.Configure(ctx));
  TDB_RETURN_IF_ERROR(Describe(node));
  TDB_RETURN_IF_ERROR(ConfigureBatches(ctx));
  return ConfigureKey(ctx);
}

absl::Status SnapshotDataset::Describe(const tf::NodeDef& node) {
  TDB_ASSIGN_OR_RETURN(description_.schema, SchemaOf(node, row_dtypes()));
  TDB_ASSIGN_OR_RETURN(description_.element_spec, JsonAttr(node, "element_spec"));
  TDB_ASSIGN_OR_RETURN(description_.labels, JsonAttr(node, "labels"));
  return absl::OkStatus();
}

absl::Status SnapshotDataset::ConfigureBatches(tf::OpKernelContext* ctx) {
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "batch_size", &batch_size_));
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "drop_remainder", &drop_remainder_));
  if (batch_size_ < 0) return absl::InvalidArgumentError("batch_size cannot be negative.");
  batch_size_ = std::min(batch_size_, kMaxRows);

  const std::vector<tf::Tensor>& shapes = recipe_.input("padded_shapes");
  const std::vector<tf::Tensor>& values = recipe_.input("padding_values");
  const size_t padded = shapes.empty() || batch_size_ == 0 ? 0 : row_dtypes().size();
  const auto is_vector = [](const tf::Tensor& shape) { return shape.dims() == 1; };
  if (shapes.size() != padded || values.size() != padded ||
      !std::all_of(shapes.begin(), shapes.end(), is_vector)) {
    return absl::InvalidArgumentError("Padding takes a shape vector and a value for each column.");
  }
  using Form = OutputColumn::Form;
  std::vector<OutputColumn> outputs;
  for (int c = 0; c < description_.schema.size(); ++c) {
    if (padded == 0) {
      outputs.push_back({c, batch_size_ == 0 ? Form::kSingle : Form::kStacked});
      continue;
    }
    const auto* dims = static_cast<const int64_t*>(shapes[c].data());
    outputs.push_back(
        {c, Form::kPadded, std::vector(dims, dims + shapes[c].NumElements()), values[c]});
  }
  TDB_ASSIGN_OR_RETURN(gatherer_, Gatherer::Create(description_.schema, std::move(outputs)));
  return absl::OkStatus();
}

absl::Status SnapshotDataset::ConfigureKey(tf::OpKernelContext* ctx) {
  const std::vector<tf::Tensor>& pinned = recipe_.input("pinned_key");
  absl::StatusOr<PipelineKey> key =
      pinned.empty() ? PipelineKey::Compute(ctx, input_, shard_func(), destination_.code())
                     : PipelineKey::FromTensors(pinned);
  if (!key.ok()) return destination_.is_named() ? absl::OkStatus() : key.status();
  recipe_.set_input("pinned_key", key->ToTensors());
  destination_.set_key(*std::move(key));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Table>> SnapshotDataset::FindFinished(
    const Location& location) const {
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<Table> table, destination_.FindFinished(location));
  if (table != nullptr && (!table->schema().Matches(description_.schema) ||
                           table->metadata().element_spec != description_.element_spec)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Snapshot ", table->folder(), " has the element spec (", table->schema().ToString(),
        "), but this pipeline has (", description_.schema.ToString(),
        "), or nests it differently. Choose another key, or delete the snapshot."));
  }
  return table;
}

bool SnapshotDataset::IsStored(data::IteratorContext* ctx) const {
  if (policy().always_writes()) return false;
  const absl::StatusOr<Location> location = destination_.Locate(ctx);
  return location.ok() && FindFinished(*location).value_or(nullptr) != nullptr;
}

absl::StatusOr<Policy::Action> SnapshotDataset::Decide(const Location& location,
                                                       std::shared_ptr<Table>* table) const {
  if (policy().always_writes()) return Policy::Action::kWrite;
  TDB_ASSIGN_OR_RETURN(*table, FindFinished(location));
  return policy().Decide(FileSystemFor(location.folder), location.folder, *table != nullptr);
}

int64_t SnapshotDataset::ExpectedRows() const {
  return takes_batches_ ? data::kUnknownCardinality
                        : input_->Cardinality(data::CardinalityOptions());
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> SnapshotDataset::BeginWriting(
    const Location& location) const {
  return destination_.BeginWriting(location, description_, ExpectedRows());
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> SnapshotDataset::ResumeWriting(
    const Location& location, absl::string_view state) const {
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<UnfinishedSnapshot> unfinished,
                       destination_.ResumeWriting(location, state, ExpectedRows()));
  if (unfinished->schema().Matches(schema())) return unfinished;
  return absl::FailedPreconditionError(
      absl::StrCat("The checkpoint is of other data: it wrote (", unfinished->schema().ToString(),
                   "), and this pipeline has (", schema().ToString(), ")."));
}

int64_t SnapshotDataset::CardinalityInternal(data::CardinalityOptions options) const {
  const int64_t rows = takes_batches_ ? data::kUnknownCardinality : input_->Cardinality(options);
  return rows < 0 || batch_size_ == 0 ? rows : Batching{batch_size_, drop_remainder_}.StepsIn(rows);
}

absl::Status SnapshotDataset::InputDatasets(std::vector<const DatasetBase*>* inputs) const {
  inputs->push_back(input_);
  return absl::OkStatus();
}

absl::Status SnapshotDataset::CheckExternalState() const { return input_->CheckExternalState(); }

absl::Status SnapshotDataset::MakeSplitProviders(
    std::vector<std::unique_ptr<data::SplitProvider>>* providers) const {
  return absl::UnimplementedError(
      "tdb.snapshot cannot be sharded dynamically: each worker would store its share as the whole. "
      "Use tdb.materialize(...).dataset() instead.");
}

absl::Status SnapshotDataset::AsGraphDefInternal(data::SerializationContext* ctx,
                                                 DatasetGraphDefBuilder* builder,
                                                 tf::Node** node) const {
  for (const data::CapturedFunction* function : {reader_func(), shard_func()}) {
    if (function == nullptr) continue;
    TDB_RETURN_IF_ERROR(builder->AddFunction(ctx, function->func().name(), *function->lib_def()));
  }
  return RecipeDataset::AsGraphDefInternal(ctx, builder, node);
}

std::unique_ptr<data::IteratorBase> SnapshotDataset::MakeIteratorInternal(
    const std::string& prefix) const {
  return MakeSnapshotIterator(*this, absl::StrCat(prefix, "::DatabufSnapshot"));
}

}  // namespace tf_databuf
