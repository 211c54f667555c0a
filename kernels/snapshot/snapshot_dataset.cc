#include "kernels/snapshot/snapshot_dataset.h"

#include <set>

#include "absl/strings/match.h"
#include "kernels/core/errors.h"
#include "kernels/core/snapshot/epoch_order.h"
#include "kernels/core/snapshot/policy_parser.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/snapshot_iterator.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

absl::StatusOr<Json::Value> JsonAttr(const tf::NodeDef& node, const char* name) {
  std::string text;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, name, &text));
  absl::StatusOr<Json::Value> json = ParseJson(text);
  if (json.ok()) return json;
  return absl::InvalidArgumentError(
      absl::StrCat("Invalid ", name, ": ", json.status().message(), "."));
}

absl::StatusOr<Schema> SchemaOf(const tf::NodeDef& node, const tf::DataTypeVector& dtypes) {
  std::vector<std::string> names;
  std::vector<tf::PartialTensorShape> shapes;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "column_names", &names));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "column_shapes", &shapes));
  if (names.size() != dtypes.size() || shapes.size() != dtypes.size()) {
    return absl::InvalidArgumentError("Each of the input's components needs a name and a shape.");
  }
  std::vector<Column> columns(dtypes.size());
  for (size_t c = 0; c < columns.size(); ++c) {
    TDB_ASSIGN_OR_RETURN(columns[c], ColumnFor(names[c], dtypes[c], shapes[c]));
  }
  return Schema::Create(std::move(columns));
}

absl::StatusOr<KeyOptions> KeyOptionsOf(const tf::NodeDef& node,
                                        const std::vector<std::string>& code, std::string root) {
  KeyOptions options{std::move(root)};
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "check_sources", &options.check_sources));
  std::vector<std::string> declared;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "sources", &declared));
  options.declared.insert(declared.begin(), declared.end());
  // The first pair is the element spec's.
  for (size_t i = 2; i < code.size(); i += 2) options.tokens.insert(code[i]);
  TDB_ASSIGN_OR_RETURN(const Json::Value values, JsonAttr(node, "python_values"));
  for (const auto& [path, digest] : ReadTexts(values)) {
    options.python_values[Printable(path)] = Printable(digest);
  }
  return options;
}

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

// TensorFlow's own snapshots have folders of the same shape, named by a decimal number.
void MentionStockData(FileSystem& files, const std::string& root) {
  static std::atomic<bool> mentioned{false};
  for (const std::string& name : files.List(root).value_or(std::vector<std::string>())) {
    const std::string folder = JoinPath(root, name);
    if (name.find_first_not_of("0123456789") != name.npos) continue;
    const auto text = ReadFile(files, JoinPath(folder, kMetadataName), 1 << 20);
    if (!text.ok() || absl::StartsWith(*text, "{") || mentioned.exchange(true)) continue;
    LOG(WARNING) << folder << " holds a snapshot of tf.data's own, which is left alone. "
                 << "tdb.import_snapshot or `tf-databuf import` converts it.";
  }
}

}  // namespace

absl::Status SnapshotDataset::Configure(tf::OpKernelContext* ctx,
                                        const SnapshotFunctions& functions) {
  TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(0), &input_));
  TDB_RETURN_IF_ERROR(ExpectOutputs(input_->output_dtypes()));
  TDB_RETURN_IF_ERROR(RefuseShardHints(input_));
  const auto capture = [&](const auto& function, const std::string& arguments, auto* captured) {
    if (function) return data::CapturedFunction::Create(ctx, function, arguments, captured);
    if (recipe_.input(arguments).empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(arguments, " are given without a function."));
  };
  TDB_RETURN_IF_ERROR(capture(functions.reader_func, "reader_func_args", &reader_func_));
  TDB_RETURN_IF_ERROR(capture(functions.shard_func, "shard_func_args", &shard_func_));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(ctx->op_kernel().def(), "obstacle", &obstacle_));
  TDB_RETURN_IF_ERROR(ConfigureStorage(ctx));
  TDB_RETURN_IF_ERROR(ConfigureBatches(ctx));
  return ConfigureKey(ctx);
}

absl::Status SnapshotDataset::ConfigureStorage(tf::OpKernelContext* ctx) {
  const tf::NodeDef& node = ctx->op_kernel().def();
  tf::tstring path;
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "path", &path));
  read_root_ = path;
  if (read_root_.empty()) return absl::InvalidArgumentError("A snapshot's path cannot be empty.");
  shelf_ = Shelf::For(FileSystemFor(read_root_), ExecutorFor(read_root_), read_root_);

  TDB_ASSIGN_OR_RETURN(const Json::Value policy, JsonAttr(node, "policy"));
  TDB_ASSIGN_OR_RETURN(policy_, ParsePolicy(policy));
  write_root_ = AsString(Member(policy, "write_path")).value_or(read_root_);
  const auto limit = [&policy](const char* name) {
    return std::clamp<int64_t>(AsInteger(Member(policy, name)).value_or(0), 0, 1 << 20);
  };
  encoding_.max_threads = limit("writer_threads");
  encoding_.max_blocks = limit("writer_blocks");
  table_options_.max_threads = limit("reader_threads");
  if (const int64_t blocks = limit("reader_blocks")) {
    table_options_.cache_bytes = blocks * kBlockBytes;
  }

  std::string compression;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "compression", &compression));
  TDB_ASSIGN_OR_RETURN(encoding_.compression, ParseCompression(compression));
  TDB_ASSIGN_OR_RETURN(description_.schema, SchemaOf(node, row_dtypes()));
  TDB_ASSIGN_OR_RETURN(description_.element_spec, JsonAttr(node, "element_spec"));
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
  const tf::NodeDef& node = ctx->op_kernel().def();
  std::vector<std::string> code;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "code", &code));
  TDB_ASSIGN_OR_RETURN(key_options_, KeyOptionsOf(node, code, read_root_));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "key", &key_name_));
  if (absl::StartsWith(key_name_, ".") || key_name_.find_first_of({'/', '\0'}) != key_name_.npos) {
    return absl::InvalidArgumentError("A snapshot's key must be the name of one folder.");
  }

  const std::vector<tf::Tensor>& pinned = recipe_.input("pinned_key");
  absl::StatusOr<PipelineKey> key = pinned.empty()
                                        ? PipelineKey::Compute(ctx, input_, shard_func(), code)
                                        : PipelineKey::FromTensors(pinned);
  if (!key.ok()) return key_name_.empty() ? key.status() : absl::OkStatus();
  key_ = *std::move(key);
  recipe_.set_input("pinned_key", key_->ToTensors());
  return absl::OkStatus();
}

absl::StatusOr<SnapshotDataset::Location> SnapshotDataset::Locate(
    data::IteratorContext* ctx) const {
  TDB_ASSIGN_OR_RETURN(ResolvedKey key, key_name_.empty()
                                            ? key_->Resolve(ctx, key_options_)
                                            : ResolveNamed(ctx, key_name_, key_options_));
  std::string folder = JoinPath(write_root_, key.name);
  return Location{std::move(key), std::move(folder)};
}

absl::StatusOr<std::shared_ptr<Table>> SnapshotDataset::FindFinished(
    const Location& location) const {
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<Table> table,
                       shelf_->Find(JoinPath(read_root_, location.key.name), table_options_));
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
  const absl::StatusOr<Location> location = Locate(ctx);
  return location.ok() && FindFinished(*location).value_or(nullptr) != nullptr;
}

absl::StatusOr<Policy::Action> SnapshotDataset::Decide(const Location& location,
                                                       std::shared_ptr<Table>* table) const {
  if (policy_->always_writes()) return Policy::Action::kWrite;
  TDB_ASSIGN_OR_RETURN(*table, FindFinished(location));
  return policy_->Decide(FileSystemFor(location.folder), location.folder, *table != nullptr);
}

DraftOptions SnapshotDataset::DraftOptionsAt(const Location& location) const {
  return {FileSystemFor(location.folder),
          ExecutorFor(location.folder),
          *policy_,
          location.folder,
          encoding_,
          input_->Cardinality(data::CardinalityOptions())};
}

absl::StatusOr<std::unique_ptr<Draft>> SnapshotDataset::BeginDraft(const Location& location) const {
  const DraftOptions options = DraftOptionsAt(location);
  MentionStockData(options.files, write_root_);
  const std::string reason = ExplainWrite(read_root_, location.key);
  if (!reason.empty()) LOG(WARNING) << reason;

  Metadata description = description_;
  description.ingredients = location.key.ingredients;
  PipelineKey::Amender amender = key_name_.empty() ? key_->Watch(key_options_, nullptr) : nullptr;
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<Draft> draft, Draft::Begin(options, std::move(description)));
  draft->set_amender(std::move(amender));
  TDB_RETURN_IF_ERROR(draft->Amend());
  if (policy_->shows_pending_runs()) {
    const std::string graph = key_ ? key_->Description() : "# The pipeline cannot be described.\n";
    // A commit removes the temporaries that it finds under this lock.
    TDB_ASSIGN_OR_RETURN(const auto lock, options.files.Lock(location.folder, LockMode::kShared));
    TDB_RETURN_IF_ERROR(
        Publish(options.files, location.folder + kGraphSuffix, graph, /*replace=*/true));
  }
  return draft;
}

absl::StatusOr<std::unique_ptr<Draft>> SnapshotDataset::ResumeDraft(const Location& location,
                                                                    absl::string_view state) const {
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<Draft> draft,
                       Draft::Resume(DraftOptionsAt(location), state));
  if (!draft->schema().Matches(description_.schema)) {
    return absl::FailedPreconditionError(
        absl::StrCat("The checkpoint is of other data: it wrote (", draft->schema().ToString(),
                     "), and this pipeline has (", description_.schema.ToString(), ")."));
  }
  TDB_ASSIGN_OR_RETURN(const std::string change,
                       ChangeInFoundSources(key_options_, draft->ingredients()));
  if (!change.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("The saved pass is of other data: ", change, "."));
  }
  if (key_name_.empty()) draft->set_amender(key_->Watch(key_options_, &draft->ingredients()));
  return draft;
}

absl::Status SnapshotDataset::Commit(data::IteratorContext* ctx, Draft& draft) const {
  TDB_RETURN_IF_ERROR(draft.Amend());
  TDB_RETURN_IF_ERROR(key_name_.empty() ? key_->Confirm(ctx, key_options_, draft.ingredients())
                                        : ConfirmNamed(ctx, key_options_, draft.ingredients()));
  const absl::Status committed = draft.Commit();
  if (!Means(Meaning::kSuperseded, committed)) return committed;

  // Writers whose functions open different files, as in different folders, share a name.
  const Site& site = draft.site();
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> winner, ReadMetadata(site.files, site.folder));
  TDB_ASSIGN_OR_RETURN(const std::string change,
                       ChangeInFoundSources(key_options_, winner.value_or(Metadata()).ingredients));
  if (change.empty()) return committed;
  return absl::FailedPreconditionError(absl::StrCat("Another writer finished ", site.folder,
                                                    " first, from other data (", change,
                                                    "). Run it again."));
}

int64_t SnapshotDataset::CardinalityInternal(data::CardinalityOptions options) const {
  const int64_t rows = input_->Cardinality(options);
  return rows < 0 || batch_size_ == 0 ? rows
                                      : ReadOptions{batch_size_, drop_remainder_}.StepsIn(rows);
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
