#include "kernels/snapshot/key/op_rules.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::string_view WithoutVersion(absl::string_view name) {
  const size_t size = name.size();
  const bool versioned = size > 2 && name[size - 2] == 'V' && absl::ascii_isdigit(name.back());
  return versioned ? name.substr(0, size - 2) : name;
}

template <typename Fields>
bool Has(const Fields& fields, absl::string_view name) {
  return std::any_of(fields.begin(), fields.end(),
                     [name](const auto& field) { return field.name() == name; });
}

bool IsSnapshot(const tf::OpDef& op) { return op.name() == "DatabufSnapshotDataset"; }

// Whether a string or a list of functions is there and not empty.
bool IsGiven(const tf::NodeDef& node, const char* attr) {
  const auto found = node.attr().find(attr);
  return found != node.attr().end() &&
         (!found->second.s().empty() || found->second.list().func_size() > 0);
}

// Stateful in TensorFlow's eyes, though they leave nothing behind that a row could depend on.
bool OnlyLooks(const tf::OpDef& op) {
  return MakesDataset(op) || absl::StartsWith(op.name(), "Dummy") ||
         IsOneOf(
             WithoutVersion(op.name()),
             {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape",
              "VarIsInitializedOp", "LookupTableFind", "LookupTableSize", "LookupTableExport",
              "ReadFile", "MatchingFiles", "Print", "DisableCopyOnRead", "DatasetToSingleElement"});
}

}  // namespace

bool IsOneOf(absl::string_view name, std::initializer_list<absl::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

absl::Status CannotHash(absl::string_view what) {
  return absl::InvalidArgumentError(
      absl::StrCat("The snapshot's key cannot cover ", what,
                   ". Pass key=\"a-name\", and change that name whenever the data changes."));
}

bool MakesDataset(const tf::OpDef& op) {
  return absl::EndsWith(WithoutVersion(op.name()), "Dataset") && op.output_arg_size() == 1 &&
         op.output_arg(0).type() == tf::DT_VARIANT;
}

std::string CanonicalName(const tf::OpDef& op) {
  if (!MakesDataset(op)) return op.name();
  absl::string_view name = absl::StripPrefix(WithoutVersion(op.name()), "Experimental");
  return std::string(absl::StripPrefix(name, "Parallel"));
}

bool IsTransparent(absl::string_view canonical_name) {
  return IsOneOf(canonical_name, {"Identity", "PrefetchDataset", "OptionsDataset", "ModelDataset",
                                  "MaxIntraOpParallelismDataset", "PrivateThreadPoolDataset"});
}

bool InputCounts(const tf::NodeDef& node, const tf::OpDef& op, absl::string_view input) {
  // An assertion's message holds the names of tensors.
  if (op.name() == "Assert") return input == "condition";
  if (!MakesDataset(op)) return true;
  if (IsSnapshot(op)) {
    // A name stands for the whole input, but only within one path.
    if (input == "path") return IsGiven(node, "key");
    if (input == "input_dataset" || absl::StartsWith(input, "shard_func"))
      return !IsGiven(node, "key");
    return input != "pinned_key";
  }
  if (IsOneOf(input, {"folder", "folders", "recipe", "arrays"})) return !IsGiven(node, "identity");
  if (input == "seed_generator") return !Has(op.input_arg(), "seed");
  if (input == "buffer_size") return !Has(op.input_arg(), "filenames");
  return !IsOneOf(
      input, {"num_parallel_calls", "buffer_output_elements", "prefetch_input_elements", "cache"});
}

bool AttrCounts(const tf::NodeDef& node, const tf::OpDef& op, absl::string_view attr) {
  for (const tf::OpDef::ArgDef& input : op.input_arg()) {
    // The inputs themselves say these.
    if (IsOneOf(attr, {input.type_attr(), input.type_list_attr(), input.number_attr()})) {
      return false;
    }
  }
  if (IsSnapshot(op)) {
    if (attr == "shard_func") return !IsGiven(node, "key");
    // It holds the number of shards, which only a reader_func can see.
    if (attr == "policy") return IsGiven(node, "reader_func");
    return IsOneOf(attr, {"key", "reader_func"});
  }
  if (MakesDataset(op)) {
    return !IsOneOf(attr, {"metadata", "output_shapes", "deterministic", "sloppy", "parallel_copy",
                           "use_inter_op_parallelism", "preserve_cardinality", "force_synchronous",
                           "use_unbounded_threadpool", "replicate_on_split", "is_files",
                           "log_warning", "empty_variants"});
  }
  if (absl::EndsWith(op.name(), "PartitionedCall")) return attr == "f";
  if (absl::StrContains(op.name(), "PyFunc")) return attr == "Tout";
  if (op.name() == "CheckNumerics") return false;
  return !IsOneOf(attr, {"metadata", "output_shapes", "parallel_iterations", "debug_name"});
}

std::string CapturesOf(const tf::OpDef& op, absl::string_view attr) {
  if (absl::EndsWith(op.name(), "PartitionedCall")) return "args";
  if (IsOneOf(op.name(), {"If", "StatelessIf", "Case", "StatelessCase"})) return "input";
  for (absl::string_view suffix : {"_other_arguments", "_other_args", "_args"}) {
    if (Has(op.input_arg(), absl::StrCat(attr, suffix))) return absl::StrCat(attr, suffix);
  }
  const bool shared = IsOneOf(attr, {"f", "predicate"}) && Has(op.input_arg(), "other_arguments");
  return shared ? "other_arguments" : "";
}

bool HasEffect(const tf::OpDef& op) { return op.is_stateful() && !OnlyLooks(op); }

bool Remembers(const tf::OpDef& op) {
  // An op that calls functions remembers no more than they do.
  const bool calls = std::any_of(op.attr().begin(), op.attr().end(), [](const auto& attr) {
    return absl::StrContains(attr.type(), "func");
  });
  return HasEffect(op) && !calls && !IsOneOf(op.name(), {"Assert", "CheckNumerics"});
}

bool OnlyWrites(const tf::OpDef& op) { return op.output_arg_size() == 0 && HasEffect(op); }

bool IgnoresOrder(absl::string_view canonical_name) {
  return IsOneOf(
      canonical_name,
      {"MapDataset", "FilterDataset", "FlatMapDataset", "InterleaveDataset",
       "LegacyParallelInterleaveDataset", "UnbatchDataset", "ShuffleDataset",
       "GlobalShuffleDataset", "RepeatDataset", "ConcatenateDataset", "CacheDataset",
       "UniqueDataset", "IgnoreErrorsDataset", "AssertCardinalityDataset", "ParseExampleDataset"});
}

}  // namespace tf_databuf
