#include "kernels/snapshot/key/pipeline_key.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "kernels/core/key/difference.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/key/sources.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/key/graph_digest.h"
#include "kernels/snapshot/key/op_rules.h"
#include "kernels/snapshot/key/origins.h"
#include "kernels/snapshot/key/resource_digest.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

// Python passes the element spec as if it were the code behind this token.
constexpr char kElementSpecToken[] = "element_spec";
constexpr size_t kMaxSnapshotsCompared = 200;

enum PinnedTensor { kSummary, kDescription, kFileNames, kPatterns, kFirstHandle };

template <typename Strings>
tf::Tensor ToTensor(const Strings& strings) {
  tf::Tensor tensor(tf::DT_STRING, {static_cast<int64_t>(strings.size())});
  std::copy(strings.begin(), strings.end(), tensor.flat<tf::tstring>().data());
  return tensor;
}

std::vector<std::string> ToStrings(const tf::Tensor& tensor) {
  const auto strings = tensor.unaligned_flat<tf::tstring>();
  return {strings.data(), strings.data() + strings.size()};
}

const tf::ResourceHandle& HandleIn(const tf::Tensor& tensor) {
  return tensor.unaligned_flat<tf::ResourceHandle>()(0);
}

// Puts the ingredients into `summary`, and appends the handles of their resources to `tensors`.
absl::Status Hash(const PipelineGraph& graph, PythonCode python, Json::Value& summary,
                  std::vector<tf::Tensor>& tensors) {
  TDB_ASSIGN_OR_RETURN(Ingredients ingredients, DigestGraph(graph, python));
  ingredients.element_spec = python[kElementSpecToken];
  for (const UsedResource& resource : FindResources(graph)) {
    if (resource.handle.NumElements() != 1) return CannotHash("a tensor of several resources");
    TDB_ASSIGN_OR_RETURN(const std::string label, ResourceLabel(HandleIn(resource.handle)));
    ingredients.resources.push_back({Printable(label)});
    summary["written"].append(resource.written);
    if (resource.written) summary["random_op"] = "the op that updates " + Printable(label);
    tensors.push_back(resource.handle);
  }
  summary["ingredients"] = ingredients.ToJson();
  return absl::OkStatus();
}

absl::StatusOr<SourceScan> Scan(const std::vector<std::string>& names) {
  return SourceScan::Of(names, FileSystemFor, ExecutorFor(names.empty() ? "" : names[0]));
}

// A pipeline that advances a variable, such as a random generator's state, has another key after
// its pass than before. Unless this process links the two, every epoch is written anew.
class Outcomes {
 public:
  static Outcomes& Get() {
    static Outcomes* const outcomes = new Outcomes;
    return *outcomes;
  }

  void Note(const std::string& start, const std::string& end) {
    MutexLock lock(mutex_);
    starts_[end] = start;
  }

  std::optional<std::string> StartOf(const std::string& end) {
    MutexLock lock(mutex_);
    const auto found = starts_.find(end);
    return found == starts_.end() ? std::nullopt : std::make_optional(found->second);
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::string> starts_ ABSL_GUARDED_BY(mutex_);
};

struct Finished {
  std::string name;
  int64_t created_micros;
  Json::Value ingredients;
};

// The newest comes first. `unreadable` gets the error of one that had to be left out.
absl::StatusOr<std::vector<Finished>> FinishedSnapshots(const std::string& root,
                                                        absl::string_view prefix,
                                                        absl::Status& unreadable) {
  FileSystem& files = FileSystemFor(root);
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(root));
  std::vector<Finished> all;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, prefix) || absl::StrContains(name, "-tmp-")) continue;
    if (prefix.empty() && all.size() == kMaxSnapshotsCompared) break;
    absl::StatusOr<std::optional<Metadata>> read = ReadMetadata(files, JoinPath(root, name));
    unreadable.Update(read.status());
    if (read.ok() && read->has_value() && (*read)->finished) {
      all.push_back({name, (*read)->created_micros, std::move((*read)->ingredients)});
    }
  }
  std::stable_sort(all.begin(), all.end(), [](const Finished& a, const Finished& b) {
    return a.created_micros > b.created_micros;
  });
  return all;
}

}  // namespace

struct PipelineKey::Parts {
  // The ingredients as they are now, but for the sources, whose names are put into `files`.
  absl::StatusOr<Ingredients> Look(tf::data::IteratorContext* ctx,
                                   std::vector<std::string>& files) const {
    if (!refusal.empty()) return absl::InvalidArgumentError(refusal);
    Ingredients now = ingredients;
    for (size_t i = 0; i < now.resources.size(); ++i) {
      TDB_ASSIGN_OR_RETURN(const Digest value,
                           DigestOfResource(ctx, HandleIn(tensors[kFirstHandle + i])));
      now.resources[i].digest = value.Hex();
    }
    std::set<std::string> matches;
    for (const std::string& pattern : ToStrings(tensors[kPatterns])) {
      std::vector<std::string> some;
      TDB_RETURN_IF_ERROR(tf::Env::Default()->GetMatchingPaths(pattern, &some));
      matches.insert(some.begin(), some.end());
    }
    Digest digest;
    for (const std::string& match : matches) now.matches = digest.Add(match).Hex();
    files = ToStrings(tensors[kFileNames]);
    files.insert(files.end(), matches.begin(), matches.end());
    return now;
  }

  std::vector<tf::Tensor> tensors;
  Ingredients ingredients;  // Without the values of resources, and without sources.
  std::vector<bool> written;
  std::string random_op;
  std::string untracked_op;
  std::string refusal;  // Why there are no ingredients.
};

absl::StatusOr<PipelineKey> PipelineKey::Compute(tf::OpKernelContext* ctx,
                                                 const tf::data::DatasetBase* input,
                                                 const tf::data::CapturedFunction* shard_func,
                                                 const std::vector<std::string>& code) {
  if (code.size() % 2 != 0) return absl::InvalidArgumentError("code must consist of pairs.");
  PythonCode python;
  for (size_t i = 0; i < code.size(); i += 2) python[code[i]] = Printable(code[i + 1]);
  TDB_ASSIGN_OR_RETURN(const GraphForm form, GraphForm::Of(ctx, input, shard_func));
  TDB_ASSIGN_OR_RETURN(const auto graph, PipelineGraph::Import(form));

  Json::Value summary(Json::objectValue);
  std::vector<tf::Tensor> tensors(kFirstHandle);
  if (absl::Status hashed = Hash(*graph, std::move(python), summary, tensors); !hashed.ok()) {
    if (!code.empty()) return hashed;
    summary = Json::Value(Json::objectValue);
    summary["refusal"] = Printable(hashed.message());
    summary["ingredients"] = Ingredients().ToJson();
    tensors.resize(kFirstHandle);
  }
  for (const PipelineNode* node : graph->nodes()) {
    if (node->op_def != nullptr && IsStatefulRandom(*node->op_def)) summary["random_op"] = node->op;
  }
  const NamedFiles files = FindFiles(*graph);
  summary["untracked_op"] = files.untracked_op;
  tensors[kSummary] = tf::Tensor(FormatJson(summary));
  tensors[kDescription] = tf::Tensor(form.Text());
  tensors[kFileNames] = ToTensor(files.names);
  tensors[kPatterns] = ToTensor(files.patterns);
  return FromTensors(tensors);
}

std::vector<tf::Tensor> PipelineKey::ToTensors() const { return parts_->tensors; }

absl::StatusOr<PipelineKey> PipelineKey::FromTensors(const std::vector<tf::Tensor>& tensors) {
  const absl::Status malformed = absl::InvalidArgumentError(
      "pinned_key is not a key that this release of tf_databuf made. Build the dataset again.");
  if (tensors.size() < kFirstHandle) return malformed;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool is_list = i == kFileNames || i == kPatterns;
    if (tensors[i].dtype() != (i < kFirstHandle ? tf::DT_STRING : tf::DT_RESOURCE) ||
        (!is_list && tensors[i].NumElements() != 1)) {
      return malformed;
    }
  }
  const absl::StatusOr<Json::Value> summary = ParseJson(ToStrings(tensors[kSummary])[0]);
  if (!summary.ok()) return malformed;

  auto parts = std::make_shared<Parts>();
  parts->tensors = tensors;
  parts->ingredients = Ingredients::FromJson(Member(*summary, "ingredients"));
  parts->refusal = AsString(Member(*summary, "refusal")).value_or("");
  parts->random_op = AsString(Member(*summary, "random_op")).value_or("");
  parts->untracked_op = AsString(Member(*summary, "untracked_op")).value_or("");
  for (const Json::Value& flag : Member(*summary, "written")) {
    parts->written.push_back(flag.isBool() && flag.asBool());
  }
  const size_t resources = tensors.size() - kFirstHandle;
  if (parts->ingredients.version != Ingredients::kVersion ||
      parts->ingredients.resources.size() != resources || parts->written.size() != resources) {
    return malformed;
  }
  return PipelineKey(std::move(parts));
}

absl::StatusOr<ResolvedKey> PipelineKey::Resolve(tf::data::IteratorContext* ctx,
                                                 const std::string& root,
                                                 bool check_sources) const {
  std::vector<std::string> files;
  TDB_ASSIGN_OR_RETURN(Ingredients now, parts_->Look(ctx, files));
  TDB_ASSIGN_OR_RETURN(SourceScan scan, Scan(check_sources ? files : std::vector<std::string>()));
  std::vector<std::string> pipelines;
  if (auto before = Outcomes::Get().StartOf(now.PipelinePart())) pipelines.push_back(*before);
  if (!files.empty()) pipelines.push_back(now.PipelinePart());
  for (const std::string& pipeline : pipelines) {
    absl::Status unreadable;
    TDB_ASSIGN_OR_RETURN(auto candidates, FinishedSnapshots(root, pipeline + "-", unreadable));
    for (Finished& candidate : candidates) {
      Ingredients then = Ingredients::FromJson(candidate.ingredients);
      if (!then.sources) then.sources.emplace();
      TDB_ASSIGN_OR_RETURN(const bool matches, scan.Matches(*then.sources));
      if (matches) return ResolvedKey{candidate.name, std::move(candidate.ingredients)};
    }
    // Without all of the sources there is no telling that the unreadable one is not ours.
    if (!check_sources || scan.any_missing()) TDB_RETURN_IF_ERROR(unreadable);
  }
  if (check_sources) {
    TDB_ASSIGN_OR_RETURN(now.sources, scan.Record());
  }
  return ResolvedKey{absl::StrCat(now.PipelinePart(), "-", now.SourcesPart()), now.ToJson()};
}

absl::Status PipelineKey::Confirm(tf::data::IteratorContext* ctx,
                                  const Json::Value& ingredients) const {
  const Ingredients then = Ingredients::FromJson(ingredients);
  std::vector<std::string> files;
  TDB_ASSIGN_OR_RETURN(Ingredients now, parts_->Look(ctx, files));
  const std::string outcome = now.PipelinePart();
  for (size_t i = 0; i < std::min(now.resources.size(), then.resources.size()); ++i) {
    if (parts_->written[i]) now.resources[i] = then.resources[i];
  }
  now.sources = then.sources;
  if (then.sources) {
    TDB_ASSIGN_OR_RETURN(SourceScan scan, Scan(files));
    TDB_ASSIGN_OR_RETURN(const bool matches, scan.Matches(*then.sources));
    if (!matches) {
      TDB_ASSIGN_OR_RETURN(now.sources, scan.Record());
    }
  }
  if (const std::string line = Compare(then, now).line; !line.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("While the snapshot was being written, ", line,
                     ", so its rows may be a mixture and are not kept. Run it again."));
  }
  if (outcome != then.PipelinePart()) Outcomes::Get().Note(then.PipelinePart(), outcome);
  if (then.sources && !parts_->untracked_op.empty()) {
    LOG(WARNING) << "The snapshot will not notice changes to some of the files that "
                 << parts_->untracked_op << " reads, because their names are computed as the "
                 << "pipeline runs. Delete it when they change; check_sources=False silences this.";
  }
  return absl::OkStatus();
}

std::string PipelineKey::RandomOp() const { return parts_->random_op; }

std::string PipelineKey::Description() const { return ToStrings(parts_->tensors[kDescription])[0]; }

std::string ExplainWrite(const std::string& root, const ResolvedKey& key) {
  const Ingredients now = Ingredients::FromJson(key.ingredients);
  std::optional<Difference> nearest;
  std::string nearest_name;
  // A snapshot of the same pipeline is nearer than any other.
  for (const std::string& prefix : {now.PipelinePart(), std::string()}) {
    if (now.graph.empty() || nearest) break;
    absl::Status unreadable;
    const auto others = FinishedSnapshots(root, prefix, unreadable);
    if (!others.ok()) break;
    for (const Finished& other : *others) {
      Difference difference = Compare(Ingredients::FromJson(other.ingredients), now);
      if (difference.line.empty() || (nearest && nearest->distance <= difference.distance))
        continue;
      nearest = std::move(difference);
      nearest_name = other.name;
    }
  }
  if (!nearest) return "";
  return absl::StrCat("Writing snapshot ", Printable(JoinPath(root, key.name)), ". Compared with ",
                      Printable(nearest_name), ": ", nearest->line, ".");
}

}  // namespace tf_databuf
