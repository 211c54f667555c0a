#include "kernels/snapshot/key/pipeline_graph.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/key/op_rules.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/resource_handle.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Kind = PipelineNode::Kind;

// The names of the top graph, or of one use of a function.
struct Scope {
  PipelineNode* caller = nullptr;
  Scope* outer = nullptr;
  int depth = 0;
  std::map<absl::string_view, const tf::NodeDef*> defs;
  std::map<absl::string_view, absl::string_view> captures;  // To a name in `outer`.
  std::map<absl::string_view, const PipelineNode*> imported;

  const tf::FunctionDef* function = nullptr;
  size_t body = 0;  // Among the caller's.
};

absl::Status Malformed(absl::string_view name) {
  return CannotHash(absl::StrCat("a graph that is malformed at \"", name, "\""));
}

// The names that `node` gives for the input `wanted`.
absl::StatusOr<std::vector<absl::string_view>> InputNames(const tf::NodeDef& node,
                                                          const tf::OpDef& op,
                                                          absl::string_view wanted) {
  tf::NameRangeMap ranges;
  TDB_RETURN_IF_ERROR(tf::NameRangesForNode(node, op, &ranges, nullptr));
  auto range = ranges.find(wanted);
  if (range == ranges.end()) return std::vector<absl::string_view>();
  const auto [first, last] = range->second;
  if (last > node.input_size()) return Malformed(node.name());
  return std::vector<absl::string_view>(node.input().begin() + first, node.input().begin() + last);
}

// `parts` is {node}, {node, output} or, within a function, {node, list of outputs, member}.
absl::StatusOr<int> OutputIndex(const PipelineNode& node,
                                const std::vector<absl::string_view>& parts) {
  int index = 0;
  if (parts.size() > 1 && !absl::SimpleAtoi(parts.back(), &index)) return Malformed(parts[0]);
  if (parts.size() == 3 && node.op_def != nullptr) {
    tf::NameRangeMap ranges;
    TDB_RETURN_IF_ERROR(tf::NameRangesForNode(*node.def, *node.op_def, nullptr, &ranges));
    index += ranges[parts[1]].first;
  }
  if (index < 0 || index >= static_cast<int>(node.output_types.size())) return Malformed(parts[0]);
  return index;
}

bool IsIdleCast(const tf::NodeDef& def) {
  const tf::AttrSlice attrs(def);
  return def.op() == "Cast" && attrs.Find("SrcT") && attrs.Find("DstT") &&
         attrs.Find("SrcT")->type() == attrs.Find("DstT")->type();
}

std::vector<const PipelineNode*> DependenciesOf(const PipelineNode& node) {
  std::vector<const PipelineNode*> nodes;
  for (const PipelineInput& input : node.inputs) nodes.push_back(input.value.node);
  for (const PipelineBody& body : node.bodies) {
    for (const PipelineValue& result : body.results) nodes.push_back(result.node);
    nodes.insert(nodes.end(), body.effects.begin(), body.effects.end());
  }
  return nodes;
}

}  // namespace

// Works from a list and not by recursion, since a chain of ops can be of any length.
class PipelineGraph::Importer {
 public:
  Importer(const GraphForm& form, PipelineGraph& graph) : form_(form), graph_(graph) {}

  absl::Status Run() {
    Scope& top = scopes_.emplace_back();
    for (const tf::NodeDef& def : form_.graph.node()) top.defs[def.name()] = &def;
    TDB_ASSIGN_OR_RETURN(const PipelineValue output, Find(&top, form_.output));
    graph_.output_ = output.node;
    if (!form_.shard_func.empty()) {
      PipelineNode& call = NewNode(Kind::kOp, top);
      call.op = "shard_func";
      graph_.shard_func_ = &call;
      const auto& captures = form_.shard_func_captures;
      TDB_RETURN_IF_ERROR(
          AddBody(call, top, "f", form_.shard_func, {captures.begin(), captures.end()}));
    }
    while (!unconnected_.empty()) {
      if (graph_.size() > kMaxNodes) {
        return CannotHash(absl::StrCat("a pipeline of more than ", kMaxNodes, " ops"));
      }
      const auto [node, scope] = unconnected_.back();
      unconnected_.pop_back();
      TDB_RETURN_IF_ERROR(Connect(*node, *scope));
    }
    for (const Scope& scope : scopes_) AddSequence(scope);
    return absl::OkStatus();
  }

 private:
  PipelineNode& NewNode(Kind kind, const Scope& scope) {
    PipelineNode& node = graph_.nodes_.emplace_back();
    node.kind = kind;
    node.id = graph_.size() - 1;
    node.caller = scope.caller;
    return node;
  }

  absl::StatusOr<const tf::OpDef*> OpOf(const tf::NodeDef& def) const {
    const tf::OpDef* op = nullptr;
    TDB_RETURN_IF_ERROR(form_.library->LookUpOpDef(def.op(), &op));
    return op;
  }

  // The value behind a name, past captures and ops that change nothing.
  absl::StatusOr<PipelineValue> Find(Scope* scope, absl::string_view name) {
    for (int step = 0; step < kMaxNodes; ++step) {
      const std::vector<absl::string_view> parts = absl::StrSplit(name, ':');
      if (const auto capture = scope->captures.find(parts[0]); capture != scope->captures.end()) {
        name = capture->second;
        scope = scope->outer;
        continue;
      }
      if (scope->imported.count(parts[0]) == 0) {
        if (scope->defs.count(parts[0]) == 0) break;
        const tf::NodeDef& def = *scope->defs[parts[0]];
        TDB_ASSIGN_OR_RETURN(const std::optional<absl::string_view> same, SameAs(def, *scope));
        if (same) {
          name = *same;
          continue;
        }
        TDB_RETURN_IF_ERROR(Import(def, *scope).status());
      }
      const PipelineNode* node = scope->imported[parts[0]];
      TDB_ASSIGN_OR_RETURN(const int output, OutputIndex(*node, parts));
      return PipelineValue{node, output};
    }
    return Malformed(name);
  }

  // Another name for the output of `def`, if it only hands a value on.
  absl::StatusOr<std::optional<absl::string_view>> SameAs(const tf::NodeDef& def,
                                                          const Scope& scope) const {
    const auto datasets = form_.datasets.find(def.name());
    if (scope.outer == nullptr && datasets != form_.datasets.end() &&
        form_.tensors.at(def.name()).dims() == 0) {
      return datasets->second[0];
    }
    TDB_ASSIGN_OR_RETURN(const tf::OpDef* op, OpOf(def));
    if (def.input_size() > 0 && (IsTransparent(CanonicalName(*op)) || IsIdleCast(def))) {
      return def.input(0);
    }
    return std::nullopt;
  }

  absl::StatusOr<const PipelineNode*> Import(const tf::NodeDef& def, Scope& scope) {
    const PipelineNode*& imported = scope.imported[def.name()];
    if (imported != nullptr) return imported;
    if (scope.outer == nullptr && form_.tensors.count(def.name()) > 0) {
      TDB_ASSIGN_OR_RETURN(imported, ImportPlaceholder(def.name(), scope));
    } else if (def.op() == "Const") {
      tf::Tensor tensor;
      TDB_RETURN_IF_ERROR(tf::GetNodeAttr(def, "value", &tensor));
      imported = ImportTensor(tensor, scope);
    } else {
      PipelineNode& node = NewNode(Kind::kOp, scope);
      TDB_ASSIGN_OR_RETURN(node.op_def, OpOf(def));
      node.def = WithDefaults(def, *node.op_def);
      const bool is_function = form_.library->Find(def.op()) != nullptr;
      node.op = is_function ? "PartitionedCall" : CanonicalName(*node.op_def);
      TDB_RETURN_IF_ERROR(tf::OutputTypesForNode(*node.def, *node.op_def, &node.output_types));
      unconnected_.emplace_back(&node, &scope);
      imported = &node;
    }
    return imported;
  }

  const tf::NodeDef* WithDefaults(const tf::NodeDef& def, const tf::OpDef& op) {
    const auto is_set = [&def](const auto& attr) { return def.attr().count(attr.name()) > 0; };
    if (std::all_of(op.attr().begin(), op.attr().end(), is_set)) return &def;
    tf::NodeDef& completed = graph_.completed_.emplace_back(def);
    tf::AddDefaultsToNodeDef(op, &completed);
    return &completed;
  }

  absl::StatusOr<const PipelineNode*> ImportPlaceholder(const std::string& name, Scope& top) {
    const tf::Tensor& tensor = form_.tensors.at(name);
    const auto datasets = form_.datasets.find(name);
    if (datasets == form_.datasets.end()) return ImportTensor(tensor, top);
    PipelineNode& array = NewNode(Kind::kOp, top);
    array.op = absl::StrCat("Datasets", tensor.shape().DebugString());
    array.output_types = {tf::DT_VARIANT};
    for (const std::string& dataset : datasets->second) {
      TDB_ASSIGN_OR_RETURN(const PipelineValue value, Find(&top, dataset));
      array.inputs.push_back({"datasets", value});
    }
    return &array;
  }

  const PipelineNode* ImportTensor(const tf::Tensor& tensor, const Scope& scope) {
    const PipelineNode** known = nullptr;
    if (tensor.dtype() == tf::DT_RESOURCE && tensor.NumElements() == 1) {
      const tf::ResourceHandle& handle = tensor.flat<tf::ResourceHandle>()(0);
      known =
          &resources_[absl::StrCat(handle.device(), " ", handle.container(), " ", handle.name())];
      if (*known != nullptr) return *known;
    }
    PipelineNode& node = NewNode(Kind::kTensor, scope);
    node.tensor = tensor;
    node.output_types = {tensor.dtype()};
    if (known != nullptr) *known = &node;
    return &node;
  }

  absl::Status Connect(PipelineNode& node, Scope& scope) {
    const tf::NodeDef& def = *node.def;
    const tf::OpDef& op = *node.op_def;
    if (form_.library->Find(def.op()) != nullptr) {
      std::vector<absl::string_view> arguments;
      for (const std::string& input : def.input()) {
        if (!absl::StartsWith(input, "^")) arguments.push_back(input);
      }
      return AddBody(node, scope, "f", def.op(), arguments);
    }
    for (auto* caller = node.caller; caller && Remembers(op); caller = caller->caller) {
      caller->remembers = true;
    }

    std::map<std::string, bool> is_captures;
    for (const tf::OpDef::AttrDef& attr : op.attr()) {
      const tf::AttrValue* value = tf::AttrSlice(def).Find(attr.name());
      if (value == nullptr || !absl::StrContains(attr.type(), "func")) continue;
      const std::string input = CapturesOf(op, attr.name());
      is_captures[input] = true;
      if (!AttrCounts(def, op, attr.name())) continue;
      TDB_ASSIGN_OR_RETURN(const auto captures, InputNames(def, op, input));
      if (!value->func().name().empty()) {
        TDB_RETURN_IF_ERROR(AddBody(node, scope, attr.name(), value->func().name(), captures));
      }
      for (const tf::NameAttrList& function : value->list().func()) {
        TDB_RETURN_IF_ERROR(AddBody(node, scope, attr.name(), function.name(), captures));
      }
    }
    for (const tf::OpDef::ArgDef& input : op.input_arg()) {
      if (is_captures[input.name()] || !InputCounts(def, op, input.name())) continue;
      TDB_ASSIGN_OR_RETURN(const auto names, InputNames(def, op, input.name()));
      for (absl::string_view name : names) {
        TDB_ASSIGN_OR_RETURN(const PipelineValue value, Find(&scope, name));
        node.inputs.push_back({input.name(), value});
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddBody(PipelineNode& caller, Scope& outer, absl::string_view attr,
                       const std::string& name, const std::vector<absl::string_view>& captures) {
    const tf::FunctionDef* function = form_.library->Find(name);
    if (function == nullptr) return Malformed(name);
    if (outer.depth >= kMaxCallDepth) {
      return CannotHash(absl::StrCat("functions nested more than ", kMaxCallDepth, " deep"));
    }
    Scope& scope = scopes_.emplace_back(Scope{&caller, &outer, outer.depth + 1});
    scope.function = function;
    scope.body = caller.bodies.size();
    for (const tf::NodeDef& def : function->node_def()) scope.defs[def.name()] = &def;

    const tf::OpDef& signature = function->signature();
    const int first_capture = signature.input_arg_size() - static_cast<int>(captures.size());
    if (first_capture < 0) return Malformed(name);
    for (int i = 0; i < signature.input_arg_size(); ++i) {
      const tf::OpDef::ArgDef& parameter = signature.input_arg(i);
      if (i >= first_capture) {
        scope.captures[parameter.name()] = captures[i - first_capture];
        continue;
      }
      PipelineNode& argument = NewNode(Kind::kArgument, scope);
      argument.position = i;
      argument.output_types = {parameter.type()};
      scope.imported[parameter.name()] = &argument;
    }

    PipelineBody body{attr};
    for (const tf::OpDef::ArgDef& output : signature.output_arg()) {
      const auto result = function->ret().find(output.name());
      if (result == function->ret().end()) return Malformed(name);
      TDB_ASSIGN_OR_RETURN(body.results.emplace_back(), Find(&scope, result->second));
    }
    for (const tf::NodeDef& def : function->node_def()) {
      TDB_ASSIGN_OR_RETURN(const tf::OpDef* op, OpOf(def));
      if (!HasEffect(*op)) continue;
      TDB_ASSIGN_OR_RETURN(body.effects.emplace_back(), Import(def, scope));
    }
    caller.bodies.push_back(std::move(body));
    return absl::OkStatus();
  }

  // Comes last, because a read that nothing uses must not enter the graph for its order's sake.
  static void AddSequence(const Scope& scope) {
    if (scope.function == nullptr) return;
    const auto stateful = [&scope](absl::string_view name) -> const PipelineNode* {
      const auto found = scope.imported.find(name);
      if (found == scope.imported.end()) return nullptr;
      return found->second->is_stateful() ? found->second : nullptr;
    };
    for (const tf::NodeDef& def : scope.function->node_def()) {
      const PipelineNode* second = stateful(def.name());
      for (absl::string_view input : def.input()) {
        const PipelineNode* first = absl::ConsumePrefix(&input, "^") ? stateful(input) : nullptr;
        if (first && second) scope.caller->bodies[scope.body].sequence.emplace_back(first, second);
      }
    }
  }

  const GraphForm& form_;
  PipelineGraph& graph_;
  std::deque<Scope> scopes_;
  std::vector<std::pair<PipelineNode*, Scope*>> unconnected_;
  std::map<std::string, const PipelineNode*> resources_;
};

tf::DataType PipelineValue::dtype() const { return node->output_types[output]; }

bool PipelineNode::is_dataset() const { return op_def != nullptr && MakesDataset(*op_def); }

bool PipelineNode::is_stateful() const {
  return op_def != nullptr && op_def->is_stateful() && !is_dataset();
}

std::vector<PipelineValue> PipelineNode::InputsNamed(absl::string_view name) const {
  std::vector<PipelineValue> values;
  for (const PipelineInput& input : inputs) {
    if (input.name == name) values.push_back(input.value);
  }
  return values;
}

absl::StatusOr<std::unique_ptr<PipelineGraph>> PipelineGraph::Import(const GraphForm& form) {
  auto graph = std::make_unique<PipelineGraph>();
  TDB_RETURN_IF_ERROR(Importer(form, *graph).Run());
  graph->Sort();
  return graph;
}

void PipelineGraph::Sort() {
  std::vector<bool> entered(size());
  std::vector<std::pair<const PipelineNode*, bool>> stack;  // With whether it is being left.
  if (shard_func_ != nullptr) stack.emplace_back(shard_func_, false);
  stack.emplace_back(output_, false);
  while (!stack.empty()) {
    const auto [node, leaving] = stack.back();
    stack.pop_back();
    if (leaving) order_.push_back(node);
    if (entered[node->id]) continue;
    entered[node->id] = true;
    stack.emplace_back(node, true);
    const std::vector<const PipelineNode*> next = DependenciesOf(*node);
    for (auto it = next.rbegin(); it != next.rend(); ++it) stack.emplace_back(*it, false);
  }
}

}  // namespace tf_databuf
