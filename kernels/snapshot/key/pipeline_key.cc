#include "kernels/snapshot/key/pipeline_key.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/str_split.h"
#include "kernels/core/key/difference.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/key/graph_digest.h"
#include "kernels/snapshot/key/op_rules.h"
#include "kernels/snapshot/key/origins.h"
#include "kernels/snapshot/key/resource_digest.h"
#include "kernels/snapshot/key/source_check.h"
#include "kernels/snapshot/key/source_watch.h"
#include "tensorflow/core/framework/cancellation.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

// Python passes the element spec as if it were the code behind this token.
constexpr char kElementSpecToken[] = "element_spec";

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
    tensors.push_back(resource.handle);
  }
  summary["ingredients"] = ingredients.ToJson();
  return absl::OkStatus();
}

Interruption InterruptionOf(tf::data::IteratorContext* ctx) {
  return Interruption([manager = ctx->cancellation_manager()] {
    return manager != nullptr && (manager->IsCancelling() || manager->IsCancelled());
  });
}

// `now` has all but its sources.
absl::Status ExpectUnchanged(const Ingredients& then, Ingredients now,
                             std::vector<std::string> files, const std::set<std::string>& declared,
                             const std::string& root, const Interruption& interruption) {
  now.sources = then.sources;
  now.declared = then.declared;
  if (then.sources) {
    TDB_ASSIGN_OR_RETURN(KnownSources known,
                         KnownSources::Of(std::move(files), declared, root, interruption));
    TDB_ASSIGN_OR_RETURN(const bool matches, known.Match(then));
    if (!matches) TDB_RETURN_IF_ERROR(known.Record(now));
  }
  std::string line = Compare(then, now).line;
  if (line.empty() && then.found) {
    TDB_ASSIGN_OR_RETURN(line, ChangeIn(then.found->files, {}, interruption));
  }
  if (line.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("While the snapshot was being written, ", line,
                   ", so its rows may be a mixture and are not kept. Run it again."));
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

// A snapshot of release 0.1, or one that was written unchecked, has no record of what it found.
void WarnOfNoRecord(const std::string& folder) {
  static Mutex mutex;
  static auto* const warned = new std::set<std::string>;
  MutexLock lock(mutex);
  if (!warned->insert(folder).second) return;
  LOG(WARNING) << "Snapshot " << Printable(folder) << " has no record of the files that its Python "
               << "code, caches or databases read, so it will not notice changes to them. Delete "
               << "it to have them recorded; check_sources=False silences this.";
}

template <typename Names>
Json::Value NamesToJson(const Names& names) {
  Json::Value array(Json::arrayValue);
  for (const std::string& name : names) array.append(Printable(name));
  return array;
}

std::vector<std::string> NamesFromJson(const Json::Value& array) {
  std::vector<std::string> names;
  for (const Json::Value& name : array) names.push_back(FromPrintable(AsString(name).value_or("")));
  return names;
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

  std::set<std::string> Declared(const KeyOptions& options) const {
    std::set<std::string> all = options.declared;
    all.insert(declared.begin(), declared.end());
    return all;
  }

  bool FindsSources() const {
    return !ingredients.python.empty() || !unkeyed.empty() || !caches.empty();
  }

  std::vector<tf::Tensor> tensors;
  std::vector<std::string> declared, unkeyed, caches;  // See NamedFiles.
  Ingredients ingredients;  // Without the values of resources, and without sources.
  std::vector<bool> written;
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
  const NamedFiles files = FindFiles(*graph);
  summary["untracked_op"] = files.untracked_op;
  summary["declared"] = NamesToJson(files.declared);
  summary["unkeyed"] = NamesToJson(files.unkeyed);
  summary["caches"] = NamesToJson(files.caches);
  tensors[kSummary] = tf::Tensor(FormatJson(summary));
  tensors[kDescription] = tf::Tensor(form.Text());
  tensors[kFileNames] = ToTensor(files.names);
  tensors[kPatterns] = ToTensor(files.patterns);
  return FromTensors(tensors);
}

absl::StatusOr<PipelineKey> PipelineKey::OfCode(const std::vector<std::string>& code) {
  if (code.size() != 4) return absl::InvalidArgumentError("code must consist of two pairs.");
  const std::pair<std::string, std::string> function =
      absl::StrSplit(Printable(code[3]), absl::MaxSplits(' ', 1));
  auto parts = std::make_shared<Parts>();
  parts->ingredients.element_spec = Printable(code[1]);
  parts->ingredients.graph = Digest().Add(function.first).Hex();
  parts->ingredients.python = {{function.second, function.first}};
  parts->tensors.assign(kFirstHandle, ToTensor(std::vector<std::string>()));
  parts->tensors[kDescription] = tf::Tensor("");
  return PipelineKey(std::move(parts));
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
  parts->untracked_op = AsString(Member(*summary, "untracked_op")).value_or("");
  parts->declared = NamesFromJson(Member(*summary, "declared"));
  parts->unkeyed = NamesFromJson(Member(*summary, "unkeyed"));
  parts->caches = NamesFromJson(Member(*summary, "caches"));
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
                                                 const KeyOptions& options) const {
  Search search{options.root, {}, options.check_sources};
  search.declared = parts_->Declared(options);
  search.caches = parts_->caches;
  search.finds_sources = parts_->FindsSources();
  TDB_ASSIGN_OR_RETURN(Ingredients now, parts_->Look(ctx, search.files));
  now.python_values = options.python_values;
  if (auto before = Outcomes::Get().StartOf(now.PipelinePart())) {
    search.pipelines.push_back(*before);
  }
  search.pipelines.push_back(now.PipelinePart());
  TDB_ASSIGN_OR_RETURN(ResolvedKey key, LookUp(search, std::move(now), InterruptionOf(ctx)));
  if (!key.finished || !parts_->FindsSources()) return key;

  if (!Member(key.ingredients, Ingredients::kFound).isObject()) {
    if (options.check_sources) WarnOfNoRecord(JoinPath(options.root, key.name));
  } else if (!options.tokens.empty()) {
    // A snapshot that is being written from this one depends on the same files.
    for (const auto& outer : SourceWatch::Of(options.tokens)) {
      outer->NoteAll(*Ingredients::FromJson(key.ingredients).found);
    }
  }
  return key;
}

PipelineKey::Amender PipelineKey::Watch(const KeyOptions& options,
                                        const Json::Value* continued) const {
  const std::optional<FoundSources> so_far =
      continued == nullptr ? FoundSources() : Ingredients::FromJson(*continued).found;
  if (!options.check_sources || !parts_->FindsSources() || !so_far) return nullptr;
  const auto watch = SourceWatch::Begin(
      {options.tokens, options.root, /*warn_of_processes=*/parts_->Declared(options).empty()},
      *so_far);
  for (const std::string& name : parts_->unkeyed) watch->NotePattern(name);
  for (const std::string& name : parts_->caches) watch->NoteCache(name, continued == nullptr);
  return [watch](Json::Value& ingredients) -> absl::Status {
    TDB_ASSIGN_OR_RETURN(const FoundSources found, watch->Found());
    ingredients[Ingredients::kFound] = found.ToJson();
    return absl::OkStatus();
  };
}

absl::Status PipelineKey::Confirm(tf::data::IteratorContext* ctx, const KeyOptions& options,
                                  const Json::Value& ingredients) const {
  const Ingredients then = Ingredients::FromJson(ingredients);
  std::vector<std::string> files;
  TDB_ASSIGN_OR_RETURN(Ingredients now, parts_->Look(ctx, files));
  const std::string outcome = now.PipelinePart();
  for (size_t i = 0; i < std::min(now.resources.size(), then.resources.size()); ++i) {
    if (parts_->written[i]) now.resources[i] = then.resources[i];
  }
  const Interruption interruption = InterruptionOf(ctx);
  TDB_RETURN_IF_ERROR(ExpectUnchanged(then, std::move(now), std::move(files),
                                      parts_->Declared(options), options.root, interruption));
  if (outcome != then.PipelinePart()) Outcomes::Get().Note(then.PipelinePart(), outcome);
  if (then.sources && then.declared.empty() && !parts_->untracked_op.empty()) {
    LOG(WARNING) << "The snapshot will not notice changes to some of the files that "
                 << parts_->untracked_op << " reads, because their names are computed as the "
                 << "pipeline runs. Name them in sources=[...], or silence this with "
                 << "check_sources=False.";
  }
  return absl::OkStatus();
}

std::string PipelineKey::Description() const { return ToStrings(parts_->tensors[kDescription])[0]; }

absl::StatusOr<ResolvedKey> ResolveNamed(tf::data::IteratorContext* ctx, const std::string& name,
                                         const KeyOptions& options) {
  if (options.declared.empty()) return ResolvedKey{name};
  return LookUp({options.root, {name}, options.check_sources, {}, options.declared}, Ingredients(),
                InterruptionOf(ctx));
}

absl::Status ConfirmNamed(tf::data::IteratorContext* ctx, const KeyOptions& options,
                          const Json::Value& ingredients) {
  if (options.declared.empty()) return absl::OkStatus();
  return ExpectUnchanged(Ingredients::FromJson(ingredients), Ingredients(), {}, options.declared,
                         options.root, InterruptionOf(ctx));
}

absl::StatusOr<std::string> ChangeInFoundSources(const KeyOptions& options,
                                                 const Json::Value& ingredients) {
  const std::optional<FoundSources> found = Ingredients::FromJson(ingredients).found;
  if (!options.check_sources || !found) return "";
  return ChangeIn(*found, {}, options.root, Interruption());
}

}  // namespace tf_databuf
