#include "kernels/position/repeats.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensorflow/core/graph/graph.h"
#include "tensorflow/core/graph/graph_def_builder.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

constexpr int64_t kMostPasses = int64_t{1} << 48;

// A prefix has the number of a repeat's pass, but not how many it makes. Only the consuming
// iterator leads to that, and it is private. A version that was not checked does without.
#if TDB_TF_VERSION <= 222
const data::IteratorBase* ConsumerOf(const data::IteratorBase& iterator);
template <const data::IteratorBase* data::IteratorBase::* kParent>
struct PrivateAccess {
  friend const data::IteratorBase* ConsumerOf(const data::IteratorBase& iterator) {
    return iterator.*kParent;
  }
};
template struct PrivateAccess<&data::IteratorBase::parent_>;
#else
const data::IteratorBase* ConsumerOf(const data::IteratorBase&) { return nullptr; }
#endif

// Nothing else tells a dataset's arguments. Large tensors are not copied.
std::optional<int64_t> CountOf(const data::DatasetBase& repeat) {
  std::vector<std::pair<std::string, tf::Tensor>> large_tensors;
  data::SerializationContext::Params params{};
  params.input_list = &large_tensors;
  params.is_graph_rewrite = true;
  params.external_state_policy = data::ExternalStatePolicy::POLICY_IGNORE;
  data::SerializationContext serialization(params);
  tf::GraphDefBuilder graph;
  tf::Node* node = nullptr;
  const tf::Node* input = nullptr;
  tf::Tensor count;
  if (data::DatasetBase::DatasetGraphDefBuilder(&graph)
          .AddInputDataset(&serialization, &repeat, &node)
          .ok() &&
      node->input_node(1, &input).ok() && tf::GetNodeAttr(input->attrs(), "value", &count).ok()) {
    return count.scalar<int64_t>()();
  }
  return std::nullopt;
}

// Of the finite repeat that is the `skipped`-th after `iterator`, from 0.
std::optional<int64_t> CountOfRepeatAfter(const data::IteratorBase& iterator, int skipped) {
  for (const data::IteratorBase* it = ConsumerOf(iterator); it != nullptr; it = ConsumerOf(*it)) {
    if (absl::EndsWith(it->prefix(), "::FiniteRepeat") && skipped-- == 0) {
      return CountOf(*static_cast<const data::DatasetBaseIterator*>(it)->dataset());
    }
  }
  return std::nullopt;
}

bool StartsWithOneOf(absl::string_view stage, std::initializer_list<absl::string_view> names) {
  return std::any_of(names.begin(), names.end(),
                     [stage](absl::string_view name) { return absl::StartsWith(stage, name); });
}

// Whether each iterator of the stage makes one of its input, and reads that to its end.
bool RunsInputOnce(absl::string_view stage) {
  return !absl::StrContains(stage, "[") && stage != "ShuffleAndRepeat" &&
         StartsWithOneOf(stage, {"Batch",
                                 "PaddedBatch",
                                 "Map",
                                 "Parallel",
                                 "Filter",
                                 "Prefetch",
                                 "Shuffle",
                                 "Unbatch",
                                 "Rebatch",
                                 "FiniteSkip",
                                 "Shard",
                                 "FlatMap",
                                 "Interleave",
                                 "Window",
                                 "GroupByWindow",
                                 "Scan",
                                 "Unique",
                                 "IgnoreErrors",
                                 "AssertCardinality",
                                 "DatabufRandomKeys",
                                 "DatabufSegment"});
}

}  // namespace

PassesBefore CountPassesBefore(const data::IteratorBase& iterator, bool thorough) {
  const std::vector<absl::string_view> stages = absl::StrSplit(iterator.prefix(), "::");
  PassesBefore before;
  int repeats = 0;
  bool branches = false;       // Another branch may have the same dataset.
  bool is_regular = thorough;  // Whether each pass of the present stage makes as many iterators.
  for (auto it = stages.rbegin() + 1; it != stages.rend(); ++it) {
    absl::string_view stage = *it;
    if (StartsWithOneOf(stage, {"MemoryCache", "FileCache", "DatabufSnapshot"})) break;
    const bool is_finite = absl::ConsumePrefix(&stage, "FiniteRepeat[");
    int64_t pass = 0;
    if (!(is_finite || absl::ConsumePrefix(&stage, "ForeverRepeat[")) ||
        !absl::SimpleAtoi(stage.substr(0, stage.find(']')), &pass)) {
      is_regular &= RunsInputOnce(stage);
      before.is_exact &= stage != "ShuffleAndRepeat";  // It does not number its passes.
      branches |= absl::StrContains(stage, "[");
      continue;
    }
    double passes = pass;
    bool is_known = pass == 0 || repeats == 0 || is_regular;
    for (int inner = 0; inner < repeats && pass > 0 && is_known; ++inner) {
      const std::optional<int64_t> count = CountOfRepeatAfter(iterator, inner);
      is_known = count.has_value();
      passes *= count.value_or(1);
    }
    before.at_least = is_known ? std::min<double>(before.at_least + passes, kMostPasses)
                               : std::max(before.at_least, pass);
    before.is_exact &= is_known && !branches;
    ++repeats;
    is_regular &= is_finite;
  }
  return before;
}

}  // namespace tf_databuf
