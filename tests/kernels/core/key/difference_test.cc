#include "kernels/core/key/difference.h"

#include <string>

#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

Ingredients Example() {
  Ingredients example;
  example.graph = "01";
  example.steps = {{"range", "02"}, {"shuffle", "03", "04"}};
  example.python = {{"rows", "05"}};
  example.resources = {{"variable scale", "06"}};
  example.sources = SourceFiles{{"a b.txt", {"07", 1, "8/9"}}};
  example.declared = {{"*.txt", "0a"}};
  example.found = {{{"c", {"0b", 2, "8/9", "0c"}}, {"missing", {}}}, {{"d/*", "0d"}}, {"c"}};
  example.python_values = {{"rows", "0e"}, {"rows > args", "0f"}, {"rows > args.id", "10"}};
  return example;
}

TEST(IngredientsSurviveJson) {
  const Json::Value json = Example().ToJson();
  const Ingredients read = Ingredients::FromJson(VALUE_OF(ParseJson(FormatJson(json))));
  EXPECT_EQ(FormatJson(read.ToJson()), FormatJson(json));
  EXPECT_EQ(Compare(read, Example()).line, "");
}

TEST(ManyChangesFitOneLineAndAreNearerThanAnotherStep) {
  Ingredients files = Example(), step = Example();
  for (int i = 10; i < 99; ++i) (*files.sources)[std::to_string(i)] = {"07", 1};
  step.graph = step.steps[0].digest = "ff";
  EXPECT_EQ(Compare(Example(), files).line, "10 is new, 11 is new, 12 is new, and 86 more");
  EXPECT(Compare(Example(), files).distance < Compare(Example(), step).distance);
}

TEST(OnlyTheInnermostPythonValueIsNamed) {
  Ingredients other = Example();
  other.graph = other.python[0].digest = other.python_values["rows"] = "ff";
  EXPECT(!Compare(Example(), other).blames_value);
  other.python_values["rows > args"] = other.python_values["rows > args.id"] = "ff";
  EXPECT_EQ(Compare(Example(), other).line, "the Python value rows > args.id changed");
  EXPECT(Compare(Example(), other).blames_value);
}

TEST(EveryByteComesBackFromPrintable) {
  std::string text = "\\x41";
  for (int byte = 0; byte < 256; ++byte) text += static_cast<char>(byte);
  EXPECT_EQ(FromPrintable(Printable(text)), text);
  EXPECT_EQ(FromPrintable("\\x"), "\\x");
}

TEST(AnyJsonInAnyMemberGivesOneLine) {
  const Json::Value good = Example().ToJson();
  const Json::Value odd_values = VALUE_OF(ParseJson(
      R"([null, 1e300, true, "x", [], [1, [], {"name": {}}], {"a": 1, "\n": "1 2"}, {"": " "}])"));
  for (const Json::Value& odd : odd_values) {
    EXPECT(!DescribeDifference(good, odd).empty());
    for (const std::string& member : good.getMemberNames()) {
      Json::Value damaged = good;
      damaged["graph"] = "ff";
      damaged[member] = odd;
      for (const auto& line :
           {DescribeDifference(good, damaged), DescribeDifference(damaged, good)}) {
        EXPECT(!line.empty() && line.find('\n') == std::string::npos);
      }
    }
  }
}

TEST(PrintableKeepsLettersAndEscapesTheRest) {
  EXPECT_EQ(Printable("é€😀 a"), "é€😀 a");
  EXPECT_EQ(Printable("\x1b\\\xc2\x9b\xff\xed\xa0\x80\xe2\x82"),
            R"(\x1b\x5c\xc2\x9b\xff\xed\xa0\x80\xe2\x82)");
}

}  // namespace
}  // namespace tf_databuf
