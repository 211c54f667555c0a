#include "kernels/snapshot/writing/destination.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/match.h"
#include "kernels/core/errors.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/snapshot/policy_parser.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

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

absl::Status CheckName(const std::string& name) {
  if (!absl::StartsWith(name, ".") && name.find_first_of({'/', '\0'}) == name.npos) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("A snapshot's key must be the name of one folder.");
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

absl::Status Destination::Configure(tf::OpKernelContext* ctx) {
  const tf::NodeDef& node = ctx->op_kernel().def();
  tf::tstring path;
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "path", &path));
  read_root_ = path;
  if (read_root_.empty()) return absl::InvalidArgumentError("A snapshot's path cannot be empty.");
  open_tables_ = OpenTablesFor(read_root_);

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

  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "code", &code_));
  TDB_ASSIGN_OR_RETURN(key_options_, KeyOptionsOf(node, code_, read_root_));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "key", &name_));
  return CheckName(name_);
}

absl::StatusOr<Location> Destination::Locate(data::IteratorContext* ctx) const {
  if (is_named()) return LocateAs(ctx, name_);
  TDB_ASSIGN_OR_RETURN(const ResolvedKey key, key_->Resolve(ctx, key_options_));
  return Location{key, JoinPath(write_root_, key.name)};
}

absl::StatusOr<Location> Destination::LocateAs(data::IteratorContext* ctx,
                                               const std::string& name) const {
  TDB_RETURN_IF_ERROR(CheckName(name));
  TDB_ASSIGN_OR_RETURN(const ResolvedKey key, ResolveNamed(ctx, name, key_options_));
  return Location{key, JoinPath(write_root_, key.name)};
}

absl::StatusOr<std::shared_ptr<Table>> Destination::FindFinished(const Location& location) const {
  return open_tables_->Find(JoinPath(read_root_, location.key.name), table_options_);
}

PipelineKey::Amender Destination::Watch() const {
  return is_named() ? nullptr : key_->Watch(key_options_, nullptr);
}

WritingOptions Destination::WritingOptionsAt(const Location& location,
                                             int64_t expected_rows) const {
  return {FileSystemFor(location.folder),
          ExecutorFor(location.folder),
          *policy_,
          location.folder,
          encoding_,
          expected_rows};
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> Destination::BeginWriting(
    const Location& location, Metadata description, int64_t expected_rows) const {
  const WritingOptions options = WritingOptionsAt(location, expected_rows);
  MentionStockData(options.files, write_root_);
  const std::string reason = ExplainWrite(read_root_, location.key);
  if (!reason.empty()) LOG(WARNING) << reason;

  description.ingredients = location.key.ingredients;
  PipelineKey::Amender amender = Watch();
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<UnfinishedSnapshot> unfinished,
                       UnfinishedSnapshot::Begin(options, std::move(description)));
  unfinished->set_amender(std::move(amender));
  TDB_RETURN_IF_ERROR(unfinished->Amend());
  if (policy_->shows_pending_runs()) {
    const std::string graph = key_ ? key_->Description() : "# The pipeline cannot be described.\n";
    // A commit removes the temporaries that it finds under this lock.
    TDB_ASSIGN_OR_RETURN(const auto lock, options.files.Lock(location.folder, LockMode::kShared));
    TDB_RETURN_IF_ERROR(
        Publish(options.files, location.folder + kGraphSuffix, graph, /*replace=*/true));
  }
  return unfinished;
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> Destination::ResumeWriting(
    const Location& location, absl::string_view state, int64_t expected_rows) const {
  TDB_ASSIGN_OR_RETURN(
      std::unique_ptr<UnfinishedSnapshot> unfinished,
      UnfinishedSnapshot::Resume(WritingOptionsAt(location, expected_rows), state));
  TDB_ASSIGN_OR_RETURN(const std::string change,
                       ChangeInFoundSources(key_options_, unfinished->ingredients()));
  if (!change.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("The saved pass is of other data: ", change, "."));
  }
  if (!is_named()) unfinished->set_amender(key_->Watch(key_options_, &unfinished->ingredients()));
  return unfinished;
}

absl::Status Destination::Commit(data::IteratorContext* ctx, UnfinishedSnapshot& unfinished,
                                 const std::string& folder) const {
  TDB_RETURN_IF_ERROR(unfinished.Amend());
  TDB_RETURN_IF_ERROR(is_named() ? ConfirmNamed(ctx, key_options_, unfinished.ingredients())
                                 : key_->Confirm(ctx, key_options_, unfinished.ingredients()));
  const absl::Status committed =
      folder == unfinished.paths().folder ? unfinished.Commit() : unfinished.CommitIn(folder);
  if (!Means(Meaning::kSuperseded, committed)) return committed;

  // Writers whose functions open different files, as in different folders, share a name.
  const RunPaths& paths = unfinished.paths();
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> winner,
                       ReadMetadata(paths.files, paths.folder));
  TDB_ASSIGN_OR_RETURN(const std::string change,
                       ChangeInFoundSources(key_options_, winner.value_or(Metadata()).ingredients));
  if (change.empty()) return committed;
  return absl::FailedPreconditionError(absl::StrCat("Another writer finished ", paths.folder,
                                                    " first, from other data (", change,
                                                    "). Run it again."));
}

}  // namespace tf_databuf
