#include "kernels/snapshot/key/origins.h"

#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/snapshot/key/op_rules.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Kind = PipelineNode::Kind;

constexpr int kEveryComponent = -1;
constexpr int kMaxJoinDepth = 8;

bool IsLoop(const PipelineNode& node) { return IsOneOf(node.op, {"While", "StatelessWhile"}); }

bool ReturnsResults(const PipelineNode& node) {
  return absl::EndsWith(node.op, "PartitionedCall") ||
         IsOneOf(node.op, {"If", "StatelessIf", "Case", "StatelessCase"});
}

bool Flattens(const PipelineNode& node) {
  return IsOneOf(node.op,
                 {"FlatMapDataset", "InterleaveDataset", "LegacyParallelInterleaveDataset"});
}

bool Maps(const PipelineNode& node) {
  return IsOneOf(node.op, {"MapDataset", "MapAndBatchDataset"});
}

bool Selects(const PipelineNode& node) {
  return IsOneOf(node.op, {"FilterDataset", "TakeWhileDataset", "DatabufSnapshotDataset"});
}

// Whether every value that comes out of the op went into it.
bool Rearranges(const PipelineNode& node) {
  if (node.is_dataset()) {
    const bool has_input = !node.inputs.empty() && node.inputs[0].value.dtype() == tf::DT_VARIANT;
    return has_input &&
           (Selects(node) || (node.bodies.empty() && node.op != "ParseExampleDataset"));
  }
  return absl::StartsWith(node.op, "TensorList") || absl::StartsWith(node.op, "Datasets[") ||
         IsOneOf(node.op, {"Reshape", "Squeeze", "ExpandDims", "EnsureShape", "StridedSlice",
                           "Slice", "GatherV2", "GatherNd", "Pack", "Unpack", "ConcatV2", "Tile",
                           "Select", "SelectV2", "RandomShuffle", "ReverseV2", "Transpose"});
}

// Finds the nodes that made the strings or handles in a value: constants, and ops that compute.
class Tracer {
 public:
  static std::vector<const PipelineNode*> OriginsOf(const PipelineValue& value) {
    Tracer tracer;
    tracer.Follow(value, kEveryComponent);
    while (!tracer.pending_.empty()) {
      const auto [next, component] = tracer.pending_.back();
      tracer.pending_.pop_back();
      if (!tracer.StepBack(*next.node, next.output, component)) {
        tracer.origins_.push_back(next.node);
      }
    }
    return std::move(tracer.origins_);
  }

 private:
  // Where `value` is a dataset, `component` picks one from its elements.
  void Follow(const PipelineValue& value, int component) {
    const tf::DataType dtype = value.dtype();
    if (dtype != tf::DT_STRING && dtype != tf::DT_VARIANT && dtype != tf::DT_RESOURCE) return;
    if (seen_.emplace(value.node->id, value.output, component).second) {
      pending_.emplace_back(value, component);
    }
  }

  void FollowMember(const std::vector<PipelineValue>& values, int member, int component) {
    for (int i = 0; i < static_cast<int>(values.size()); ++i) {
      if (member == kEveryComponent || member == i) Follow(values[i], component);
    }
  }

  void FollowResults(const PipelineNode& node, int member, int component) {
    for (const PipelineBody& body : node.bodies) FollowMember(body.results, member, component);
  }

  void FollowLoop(const PipelineNode& loop, int member, int component) {
    FollowMember(loop.InputsNamed("input"), member, component);
    FollowResults(loop, member, component);
  }

  void FollowZip(const PipelineNode& zip, int component) {
    for (const PipelineInput& input : zip.inputs) {
      const tf::NodeDef* def = input.value.node->def;
      const tf::AttrValue* shapes = def ? tf::AttrSlice(*def).Find("output_shapes") : nullptr;
      // Readers have no such attribute, and one component.
      const int width = shapes ? shapes->list().shape_size() : 1;
      if (!input.value.node->is_dataset()) component = kEveryComponent;
      if (component < width) Follow(input.value, component);
      if (component == kEveryComponent) continue;
      if (component < width) return;
      component -= width;
    }
  }

  // False if `node` is an origin.
  bool StepBack(const PipelineNode& node, int output, int component) {
    if (node.kind == Kind::kArgument) {
      const PipelineNode& caller = *node.caller;
      if (IsLoop(caller)) {
        FollowLoop(caller, node.position, component);
      } else if (Maps(caller) || Flattens(caller) || Selects(caller)) {
        FollowMember(caller.InputsNamed("input_dataset"), 0, node.position);
      } else {
        return false;
      }
    } else if (IsLoop(node)) {
      FollowLoop(node, output, component);
    } else if (ReturnsResults(node) || Flattens(node)) {
      FollowResults(node, output, component);
    } else if (Maps(node)) {
      FollowResults(node, component, kEveryComponent);
    } else if (IsOneOf(node.op, {"TensorSliceDataset", "TensorDataset"})) {
      FollowMember(node.InputsNamed("components"), component, kEveryComponent);
    } else if (node.op == "ListDataset") {
      FollowMember(node.InputsNamed("tensors"), kEveryComponent, kEveryComponent);
    } else if (node.op == "ZipDataset") {
      FollowZip(node, component);
    } else if (Rearranges(node)) {
      for (const PipelineInput& input : node.inputs) {
        if (node.is_dataset() && input.value.dtype() != tf::DT_VARIANT) continue;
        if (input.name != "selector_input_dataset") Follow(input.value, component);
      }
    } else {
      return false;
    }
    return true;
  }

  std::set<std::tuple<int, int, int>> seen_;
  std::vector<std::pair<PipelineValue, int>> pending_;
  std::vector<const PipelineNode*> origins_;
};

struct Strings {
  std::vector<std::string> values;
  std::vector<std::string> patterns;
  bool complete = true;
};

Strings StringsIn(const PipelineValue& value, int depth);

// Covers a folder or a suffix joined to many names. Which of many meets which of many is unknown.
Strings Joined(const PipelineNode& join, int depth) {
  const std::string& separator = tf::GetNodeAttrString(*join.def, "separator");
  std::vector<std::string> heads = {""};
  for (size_t i = 0; i < join.inputs.size(); ++i) {
    const Strings tails = StringsIn(join.inputs[i].value, depth + 1);
    if (!tails.complete || !tails.patterns.empty() ||
        (heads.size() > 1 && tails.values.size() > 1)) {
      return {{}, {}, false};
    }
    std::vector<std::string> joined;
    for (const std::string& head : heads) {
      for (const std::string& tail : tails.values) {
        joined.push_back(absl::StrCat(head, i > 0 ? separator : "", tail));
      }
    }
    heads = std::move(joined);
  }
  return {std::move(heads)};
}

Strings StringsMadeBy(const PipelineNode& node, int depth) {
  Strings strings;
  if (node.kind == Kind::kTensor && node.tensor.dtype() == tf::DT_STRING) {
    const auto values = node.tensor.unaligned_flat<tf::tstring>();
    strings.values.assign(values.data(), values.data() + values.size());
  } else if (depth < kMaxJoinDepth && IsOneOf(node.op, {"Add", "AddV2", "StringJoin"})) {
    strings = Joined(node, depth);
  } else if (depth < kMaxJoinDepth && IsOneOf(node.op, {"MatchingFiles", "MatchingFilesDataset"})) {
    const Strings patterns = StringsIn(node.inputs[0].value, depth + 1);
    strings = {{}, patterns.values, patterns.complete && patterns.patterns.empty()};
  } else if (node.op != "ListSnapshotChunksDataset") {  // Whose files count by themselves.
    strings.complete = false;
  }
  return strings;
}

Strings StringsIn(const PipelineValue& value, int depth) {
  Strings all;
  for (const PipelineNode* origin : Tracer::OriginsOf(value)) {
    const Strings some = StringsMadeBy(*origin, depth);
    all.values.insert(all.values.end(), some.values.begin(), some.values.end());
    all.patterns.insert(all.patterns.end(), some.patterns.begin(), some.patterns.end());
    all.complete &= some.complete;
  }
  return all;
}

// An argument of an op that leads to a file which the op reads.
struct FileArgument {
  absl::string_view op;
  absl::string_view name;    // Of an input or an attribute.
  absl::string_view suffix;  // Joined to its value.
  std::set<std::string> NamedFiles::* kind;
};

// tests/snapshots/test_file_ops.py holds this against TensorFlow's op registry.
constexpr FileArgument kFileArguments[] = {
    {"ReadFile", "filename", "", &NamedFiles::names},
    // Each Dataset.save writes its metadata file anew.
    {"LoadDataset", "path", "/snapshot.metadata", &NamedFiles::names},
    // A distributed save writes the same metadata for any rows.
    {"ListSnapshotChunksDataset", "snapshot_path", "/chunks/*", &NamedFiles::unkeyed},
    {"SnapshotChunkDataset", "chunk_file", "", &NamedFiles::unkeyed},
    {"SnapshotDatasetReader", "shard_dir", "/*", &NamedFiles::unkeyed},
    // The index of a cache or a checkpoint has the checksums of its data.
    {"CacheDataset", "filename", ".index", &NamedFiles::caches},
    {"RestoreV2", "prefix", ".index", &NamedFiles::unkeyed},
    {"RestoreV2", "prefix", "", &NamedFiles::unkeyed},
    {"DTensorRestoreV2", "prefix", ".index", &NamedFiles::unkeyed},
    {"LoadAndRemapMatrix", "ckpt_path", ".index", &NamedFiles::unkeyed},
    {"Restore", "file_pattern", "", &NamedFiles::unkeyed},
    {"RestoreSlice", "file_pattern", "", &NamedFiles::unkeyed},
    {"SqlDataset", "data_source_name", "", &NamedFiles::unkeyed},
    {"SqlDataset", "data_source_name", "-wal", &NamedFiles::unkeyed},
    {"ImmutableConst", "memory_region_name", "", &NamedFiles::unkeyed},
    {"InitializeTableFromTextFileV2", "filename", "", &NamedFiles::unkeyed},
    {"GenerateVocabRemapping", "new_vocab_file", "", &NamedFiles::unkeyed},
    {"GenerateVocabRemapping", "old_vocab_file", "", &NamedFiles::unkeyed},
    {"FixedUnigramCandidateSampler", "vocab_file", "", &NamedFiles::unkeyed},
    {"Skipgram", "filename", "", &NamedFiles::unkeyed},
    {"RecordInput", "file_pattern", "", &NamedFiles::unkeyed},
    {"DecodeProtoV2", "descriptor_source", "", &NamedFiles::unkeyed},
    {"EncodeProto", "descriptor_source", "", &NamedFiles::unkeyed},
};

// That of the TFRecord, text, CSV and fixed-length readers, and of those in other libraries.
constexpr FileArgument kFileNamesInput = {"", "filenames", "", &NamedFiles::names};

// They read files that follow from a hash or come from a queue.
bool HidesItsFiles(const PipelineNode& node) {
  return IsOneOf(node.op, {"SnapshotDataset", "ReaderReadV2", "ReaderReadUpToV2"});
}

void AddFiles(const PipelineNode& node, const FileArgument& argument, NamedFiles& files) {
  const auto add = [&](const std::string& name) {
    // A cache without a name is in memory.
    if (name.empty() && argument.kind != &NamedFiles::names) return;
    (files.*argument.kind).insert(absl::StrCat(name, argument.suffix));
  };
  for (const PipelineValue& input : node.InputsNamed(argument.name)) {
    const Strings strings = StringsIn(input, 0);
    for (const std::string& name : strings.values) add(name);
    auto& patterns = argument.kind == &NamedFiles::names ? files.patterns : files.unkeyed;
    patterns.insert(strings.patterns.begin(), strings.patterns.end());
    if (!strings.complete) files.untracked_op = node.op;
  }
  const tf::AttrValue* attr = node.def ? tf::AttrSlice(*node.def).Find(argument.name) : nullptr;
  if (attr == nullptr || attr->s().empty()) return;
  // The descriptors of protocol buffers may also be linked in, or be part of the graph.
  if (!absl::StartsWith(attr->s(), "local://") && !absl::StartsWith(attr->s(), "bytes://")) {
    add(attr->s());
  }
}

}  // namespace

NamedFiles FindFiles(const PipelineGraph& graph) {
  NamedFiles files;
  for (const PipelineNode* node : graph.nodes()) {
    if (node->is_dataset()) AddFiles(*node, kFileNamesInput, files);
    for (const FileArgument& argument : kFileArguments) {
      if (argument.op == node->op) AddFiles(*node, argument, files);
    }
    if (HidesItsFiles(*node)) files.untracked_op = node->op;
    std::vector<std::string> declared;
    if (node->op == "DatabufSnapshotDataset" &&
        tf::TryGetNodeAttr(*node->def, "sources", &declared)) {
      files.declared.insert(declared.begin(), declared.end());
    }
  }
  return files;
}

std::vector<UsedResource> FindResources(const PipelineGraph& graph) {
  std::vector<bool> read(graph.size()), written(graph.size());
  for (const PipelineNode* node : graph.nodes()) {
    for (const PipelineInput& input : node->inputs) {
      if (input.value.dtype() != tf::DT_RESOURCE) continue;
      const tf::OpDef* op = node->op_def;
      if (op == nullptr || !OnlyWrites(*op)) read[input.value.node->id] = true;
      if (op == nullptr || !Remembers(*op)) continue;
      for (const PipelineNode* origin : Tracer::OriginsOf(input.value)) written[origin->id] = true;
    }
    for (const PipelineBody& body : node->bodies) {
      for (const PipelineValue& result : body.results) read[result.node->id] = true;
    }
  }
  std::vector<UsedResource> resources;
  for (const PipelineNode* node : graph.nodes()) {
    if (node->kind == Kind::kTensor && node->tensor.dtype() == tf::DT_RESOURCE && read[node->id]) {
      resources.push_back({node->tensor, written[node->id]});
    }
  }
  return resources;
}

}  // namespace tf_databuf
