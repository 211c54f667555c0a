// Gives one JSON text to the parsers of a view's recipe, a writing policy and a key's ingredients.

#include <algorithm>

#include "kernels/core/key/difference.h"
#include "kernels/core/rows/recipe.h"
#include "kernels/core/snapshot/policy_parser.h"
#include "tests/kernels/fuzz/samples.h"

namespace tf_databuf {
namespace {

constexpr char kRecipe[] = R"({"name": "v", "identity": "i", "former_identity": "f", "bytes": 9,
  "maps": [{"columns": [0, 1, 2, 3, 4, 5]}],
  "tables": [{"identity": "a", "rows": 200, "map": 0},
             {"identity": "b", "rows": 140737488355328, "map": 0}],
  "rows": {"parts": [
    {"pick": "range", "first": 90, "step": -7, "count": 4, "of": {"table": 0}},
    {"pick": "sample", "count": 70, "seed": 1, "the_rest": true, "of": {"table": 1}},
    {"pick": "mask", "array": 1, "of": {"table": 0}},
    {"side_of": [0, 1, 0, 0, 1, 1], "parts": [
      {"pick": "list", "array": 0, "ascending": true, "of": {"table": 0}},
      {"pick": "sample", "count": 3, "seed": 2, "of": {"table": 0}}]}]}})";
constexpr char kStandard[] = R"({"kind": "standard", "shards": 2, "part": 1, "parts": 3})";
constexpr char kLegacy[] =
    R"({"kind": "legacy", "mode": "auto", "named": true, "file_bytes": 9, "expiry_seconds": 5})";

const Json::Value& SampleIngredients() {
  static const Json::Value json = [] {
    Ingredients sample{Ingredients::kVersion, "1a", "2b", "3c", "4d", {{"scale", "5e"}}};
    sample.sources = {{"/a\\x01", {"6f", 7, "8/9", "0a"}}};
    sample.declared = {{"/*", "1b"}};
    sample.found = {*sample.sources, sample.declared, {"/cache"}};
    sample.steps = {{"range", "2c", ""}, {"shuffle", "3d", "4e"}};
    sample.python = {{"rows", "5f"}};
    sample.python_values = {{"rows > size", "6a"}};
    return sample.ToJson();
  }();
  return json;
}

// Whether it is a recipe. No row of one may lie outside its table.
bool FollowRecipe(const Json::Value& json) {
  static const std::vector<int64_t> list = {1, 5, 199}, mask = {-3, 0, 77};
  const auto no_tables = [](const std::string&) { return nullptr; };
  const absl::StatusOr<RowSource> source =
      SourceFrom(json, SampleSchema(), {{"/a", "/b"}, {list, mask}, nullptr, no_tables});
  if (!source.ok()) return false;
  const auto expect_within = [&](int table, RowRange rows) {
    if (rows.first < 0 || rows.first + rows.count > source->tables.at(table).rows) std::abort();
  };
  const int64_t total = source->rows(), count = std::min<int64_t>(total, 80);
  for (const int column : {0, 1}) {
    for (const int64_t first : {int64_t{0}, (total - count) / 2, total - count}) {
      source->arrangement->Cover(column, {first, count}, expect_within);
      std::vector<int64_t> rows;
      std::vector<int> tables(count);
      for (int64_t i = 0; i < count; ++i) rows.push_back(first + i);
      if (!source->arrangement->Locate(column, absl::MakeSpan(rows), tables.data()).ok()) continue;
      for (int64_t i = 0; i < count; ++i) expect_within(tables[i], {rows[i], 1});
    }
  }
  return true;
}

void CompareIngredients(const Json::Value& json) {
  DescribeDifference(json, SampleIngredients());
  DescribeDifference(SampleIngredients(), json);
  const Ingredients ingredients = Ingredients::FromJson(json);
  ingredients.PipelinePart();
  ingredients.SourcesPart();
  ingredients.ToJson();
}

}  // namespace
}  // namespace tf_databuf

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace tf_databuf;
  if (!FollowRecipe(*ParseJson(kRecipe))) std::abort();
  for (const char* policy : {kStandard, kLegacy}) {
    if (!ParsePolicy(*ParseJson(policy)).ok()) std::abort();
  }
  WriteSeed(0, kRecipe);
  WriteSeed(1, kStandard);
  WriteSeed(2, kLegacy);
  WriteSeed(3, FormatJson(SampleIngredients()));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tf_databuf;
  const absl::string_view text(reinterpret_cast<const char*>(data), size);
  if (FromPrintable(Printable(text)) != text) std::abort();
  FromPrintable(text);
  const absl::StatusOr<Json::Value> json = ParseJson(text);
  if (!json.ok()) return 0;
  FollowRecipe(*json);
  ParsePolicy(*json).IgnoreError();
  CompareIngredients(*json);
  return 0;
}
