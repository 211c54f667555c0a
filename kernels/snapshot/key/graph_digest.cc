#include "kernels/snapshot/key/graph_digest.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/key/op_rules.h"
#include "kernels/snapshot/key/tensor_digest.h"
#include "tensorflow/core/framework/attr_value_util.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Kind = PipelineNode::Kind;

bool IsConstant(const PipelineValue& value, int64_t number) {
  const tf::Tensor& tensor = value.node->tensor;
  return tensor.dtype() == tf::DT_INT64 && tensor.dims() == 0 &&
         tensor.scalar<int64_t>()() == number;
}

// Whether `node` is a snapshot that yields its input's rows one by one and in order.
bool IsPlainSnapshot(const PipelineNode& node) {
  if (node.op != "DatabufSnapshotDataset" || !node.bodies.empty()) return false;
  return IsConstant(node.InputsNamed("batch_size")[0], 0);
}

// For each node, whether the order of its rows decides which rows or values are stored.
std::vector<bool> WhereOrderMatters(const PipelineGraph& graph) {
  std::vector<bool> matters(graph.size());
  matters[graph.output().id] = graph.shard_func() != nullptr && graph.shard_func()->remembers;
  for (auto it = graph.nodes().rbegin(); it != graph.nodes().rend(); ++it) {
    const PipelineNode& node = **it;
    if (node.is_dataset() && !matters[node.id] && !node.remembers &&
        (IgnoresOrder(node.op) || IsPlainSnapshot(node))) {
      // The datasets that a map returns are values, and their order is part of a value.
      if (node.op != "MapDataset") continue;
    } else {
      for (const PipelineInput& input : node.inputs) matters[input.value.node->id] = true;
    }
    for (const PipelineBody& body : node.bodies) {
      for (const PipelineValue& result : body.results) matters[result.node->id] = true;
    }
  }
  return matters;
}

// "PaddedBatchDataset" is "padded_batch".
std::string StepName(absl::string_view op) {
  op = absl::StripPrefix(absl::StripSuffix(op, "Dataset"), "Databuf");
  std::string name;
  for (size_t i = 0; i < op.size(); ++i) {
    if (i > 0 && absl::ascii_isupper(op[i]) && absl::ascii_islower(op[i - 1])) name += '_';
    name += absl::ascii_tolower(op[i]);
  }
  return name == "tensor_slice" ? "from_tensor_slices" : name == "tensor" ? "from_tensors" : name;
}

// `lambda _: 0` needs a cast to be an int64 and `lambda _: np.int64(0)` doesn't.
bool WidensConstant(const PipelineNode& node) {
  if (node.op != "Cast" || node.output_types[0] != tf::DT_INT64) return false;
  const PipelineNode& input = *node.inputs[0].value.node;
  return input.kind == Kind::kTensor && input.tensor.dims() == 0 &&
         input.tensor.dtype() == tf::DT_INT32;
}

class Digester {
 public:
  Digester(const PipelineGraph& graph, const PythonCode& code)
      : graph_(graph),
        code_(code),
        order_matters_(WhereOrderMatters(graph)),
        digests_(graph.size()) {}

  absl::StatusOr<Ingredients> Run() {
    // Only the loops of v1 graphs reach a node before it is done, and then this stands for it.
    for (size_t i = 0; i < graph_.nodes().size(); ++i) digests_[graph_.nodes()[i]->id].Add(i);
    for (const PipelineNode* node : graph_.nodes()) {
      TDB_ASSIGN_OR_RETURN(digests_[node->id], OfNode(*node));
    }
    ingredients_.graph = digests_[graph_.output().id].Hex();
    if (graph_.shard_func()) ingredients_.shard_func = digests_[graph_.shard_func()->id].Hex();
    return std::move(ingredients_);
  }

 private:
  Digest OfValue(const PipelineValue& value) const {
    return Digest(digests_[value.node->id]).Add(value.output);
  }

  absl::StatusOr<Digest> OfNode(const PipelineNode& node) {
    if (node.kind == Kind::kArgument) {
      int depth = 0;
      for (const PipelineNode* caller = node.caller; caller; caller = caller->caller) ++depth;
      return Digest().Add("argument").Add(depth).Add(node.position).Add(node.output_types[0]);
    }
    if (node.kind == Kind::kTensor) {
      const bool is_resource = node.tensor.dtype() == tf::DT_RESOURCE;
      if (is_resource) return Digest().Add("resource").Add(resources_++);
      return DigestOfTensor(node.tensor);
    }
    if (WidensConstant(node)) {
      const int64_t value = node.inputs[0].value.node->tensor.scalar<int32_t>()();
      return DigestOfTensor(tf::Tensor(value));
    }
    return OfOp(node);
  }

  absl::StatusOr<Digest> OfOp(const PipelineNode& node) {
    Digest own, datasets, seeds;
    own.Add(node.op);
    // Two draws are not one draw used twice.
    if (node.is_stateful()) own.Add(stateful_ops_++);
    if (node.def != nullptr) TDB_RETURN_IF_ERROR(AddAttrs(node, own));
    TDB_RETURN_IF_ERROR(AddPythonCode(node, own));
    for (const PipelineBody& body : node.bodies) own.Add(OfBody(body));

    const bool shuffles = IsOneOf(node.op, {"ShuffleDataset", "GlobalShuffleDataset"});
    for (const PipelineInput& input : node.inputs) {
      const bool is_seed = shuffles && absl::StartsWith(input.name, "seed");
      if (is_seed && !order_matters_[node.id]) continue;
      Digest& part = is_seed ? seeds : input.value.node->is_dataset() ? datasets : own;
      part.Add(input.name).Add(OfValue(input.value));
    }
    if (node.is_dataset() && node.caller == nullptr) {
      const bool seeded = shuffles && order_matters_[node.id];
      ingredients_.steps.push_back({StepName(node.op), own.Hex(), seeded ? seeds.Hex() : ""});
    }
    return own.Add(datasets).Add(seeds);
  }

  Digest OfBody(const PipelineBody& body) const {
    Digest digest;
    digest.Add(body.attr);
    for (const PipelineValue& result : body.results) digest.Add(OfValue(result));
    std::vector<Digest> effects;
    for (const PipelineNode* effect : body.effects) effects.push_back(digests_[effect->id]);
    for (const auto& [first, second] : body.sequence) {
      effects.push_back(Digest().Add(digests_[first->id]).Add(digests_[second->id]));
    }
    return digest.AddUnordered(std::move(effects));
  }

  // Attributes at their defaults are left out, so that a new one in TensorFlow changes no key.
  absl::Status AddAttrs(const PipelineNode& node, Digest& digest) const {
    std::vector<Digest> attrs;
    for (const tf::OpDef::AttrDef& attr : node.op_def->attr()) {
      const tf::AttrValue* value = tf::AttrSlice(*node.def).Find(attr.name());
      if (value == nullptr || absl::StrContains(attr.type(), "func")) continue;
      if (attr.name() == "shared_name" && !value->s().empty()) {
        return CannotHash(absl::StrCat("the ", node.op, " \"", value->s(),
                                       "\", which a function finds by its name"));
      }
      const bool unordered = attr.name() == "deterministic" && value->s() == "false";
      if (unordered ? !order_matters_[node.id]
                    : !AttrCounts(*node.def, *node.op_def, attr.name())) {
        continue;
      }
      if (attr.has_default_value() && tf::AreAttrValuesEqual(*value, attr.default_value()))
        continue;
      attrs.push_back(Digest().Add(attr.name()).Add(value->SerializeAsString()));
    }
    digest.AddUnordered(std::move(attrs));
    return absl::OkStatus();
  }

  absl::Status AddPythonCode(const PipelineNode& node, Digest& digest) {
    const std::string* token = PythonToken(node);
    if (token == nullptr) return absl::OkStatus();
    const auto found = code_.find(*token);
    if (found == code_.end()) {
      return CannotHash(
          "a Python function or generator that was out of sight when the snapshot was applied, as "
          "in a dataset that is an argument of a tf.function");
    }
    const std::pair<std::string, std::string> word =
        absl::StrSplit(found->second, absl::MaxSplits(' ', 1));
    digest.Add(word.first);
    ingredients_.python.push_back({word.second, word.first});
    return absl::OkStatus();
  }

  const PipelineGraph& graph_;
  const PythonCode& code_;
  const std::vector<bool> order_matters_;
  std::vector<Digest> digests_;
  Ingredients ingredients_;
  int64_t resources_ = 0;
  int64_t stateful_ops_ = 0;
};

}  // namespace

const std::string* PythonToken(const PipelineNode& node) {
  if (!IsOneOf(node.op, {"PyFunc", "PyFuncStateless", "EagerPyFunc"})) return nullptr;
  return &tf::GetNodeAttrString(*node.def, "token");
}

absl::StatusOr<Ingredients> DigestGraph(const PipelineGraph& graph, const PythonCode& code) {
  return Digester(graph, code).Run();
}

}  // namespace tf_databuf
