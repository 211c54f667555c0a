#include "kernels/core/key/ingredients.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/core/key/digest.h"

namespace tf_databuf {
namespace {

constexpr size_t kPipelinePartDigits = 20;
constexpr size_t kSourcesPartDigits = 12;

std::string TextAt(const Json::Value& json, absl::string_view name) {
  return AsString(Member(json, name)).value_or("");
}

const Json::Value& ArrayAt(const Json::Value& json, absl::string_view name) {
  const Json::Value& member = Member(json, name);
  return member.isArray() ? member : Json::Value::nullSingleton();
}

void PutText(Json::Value& json, const char* name, const std::string& text) {
  if (!text.empty()) json[name] = text;
}

std::vector<Ingredients::Named> ReadNamed(const Json::Value& array) {
  std::vector<Ingredients::Named> all;
  for (const Json::Value& one : array) all.push_back({TextAt(one, "name"), TextAt(one, "digest")});
  return all;
}

Json::Value& Append(Json::Value& array, const std::string& name, const std::string& digest) {
  Json::Value& entry = array.append(Json::Value(Json::objectValue));
  entry["name"] = name;
  entry["digest"] = digest;
  return entry;
}

// A file is one string, "digest size stamp place", since every reader parses all of them.
SourceFiles ReadSources(const Json::Value& object) {
  SourceFiles files;
  for (const auto& [name, text] : ReadTexts(object)) {
    std::vector<std::string> fields = absl::StrSplit(text, ' ');
    fields.resize(4);
    SourceFile file{fields[0], 0, fields[2], fields[3]};
    if (absl::SimpleAtoi(fields[1], &file.size)) files.emplace_hint(files.end(), name, file);
  }
  return files;
}

Json::Value WriteSources(const SourceFiles& files) {
  Json::Value object(Json::objectValue);
  for (const auto& [name, file] : files) {
    object[name] = absl::StrCat(file.digest, " ", file.size, " ", file.stamp,
                                file.place.empty() ? "" : " ", file.place);
  }
  return object;
}

// The length of the printable character that starts `text`, or 0.
size_t PrintableLength(absl::string_view text) {
  const unsigned char first = text[0];
  if (first < 0x80) return first >= ' ' && first != 0x7f && first != '\\';
  const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc0 || first > 0xf4 || text.size() < length) return 0;
  uint32_t point = first & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (text[i] & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point >= kSmallest[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

Ingredients Ingredients::FromJson(const Json::Value& json) {
  Ingredients read;
  read.version = AsInteger(Member(json, "version")).value_or(0);
  read.graph = TextAt(json, "graph");
  read.element_spec = TextAt(json, "element_spec");
  read.shard_func = TextAt(json, "shard_func");
  read.matches = TextAt(json, "matches");
  read.resources = ReadNamed(ArrayAt(json, "resources"));
  read.python = ReadNamed(ArrayAt(json, "python"));
  for (const Json::Value& step : ArrayAt(json, "steps")) {
    read.steps.push_back({TextAt(step, "name"), TextAt(step, "digest"), TextAt(step, "seed")});
  }
  if (Member(json, "sources").isObject()) read.sources = ReadSources(Member(json, "sources"));
  read.declared = ReadTexts(Member(json, "declared"));
  read.python_values = ReadTexts(Member(json, "python_values"));
  if (const Json::Value& found = Member(json, kFound); found.isObject()) {
    read.found = {ReadSources(Member(found, "files")), ReadTexts(Member(found, "listings"))};
    for (const Json::Value& name : ArrayAt(found, "required")) {
      read.found->required.insert(AsString(name).value_or(""));
    }
  }
  return read;
}

Json::Value Ingredients::ToJson() const {
  Json::Value json(Json::objectValue);
  json["version"] = static_cast<Json::Int64>(version);
  PutText(json, "graph", graph);
  PutText(json, "element_spec", element_spec);
  PutText(json, "shard_func", shard_func);
  PutText(json, "matches", matches);
  for (const Named& one : resources) Append(json["resources"], one.name, one.digest);
  for (const Named& one : python) Append(json["python"], one.name, one.digest);
  for (const PipelineStep& step : steps) {
    PutText(Append(json["steps"], step.name, step.digest), "seed", step.seed);
  }
  for (const auto& [path, digest] : python_values) json["python_values"][path] = digest;
  if (sources) json["sources"] = WriteSources(*sources);
  for (const auto& [pattern, digest] : declared) json["declared"][pattern] = digest;
  if (found) json[kFound] = found->ToJson();
  return json;
}

Json::Value FoundSources::ToJson() const {
  Json::Value json;
  json["files"] = WriteSources(files);
  for (const auto& [pattern, digest] : listings) json["listings"][pattern] = digest;
  for (const std::string& name : required) json["required"].append(name);
  return json;
}

std::string Ingredients::PipelinePart() const {
  Digest digest;
  digest.Add(version).Add(graph).Add(element_spec).Add(shard_func).Add(matches);
  for (const Named& resource : resources) digest.Add(resource.digest);
  return digest.Hex().substr(0, kPipelinePartDigits);
}

std::string Ingredients::SourcesPart() const {
  Digest digest;
  if (sources) {
    for (const auto& [name, file] : *sources) digest.Add(name).Add(file.digest);
  }
  for (const auto& [pattern, listing] : declared) digest.Add(pattern).Add(listing);
  return digest.Hex().substr(0, kSourcesPartDigits);
}

std::map<std::string, std::string> ReadTexts(const Json::Value& object) {
  std::map<std::string, std::string> texts;
  if (!object.isObject()) return texts;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    texts.emplace_hint(texts.end(), entry.name(), AsString(*entry).value_or(""));
  }
  return texts;
}

bool EndsLikeAKey(absl::string_view name) {
  const size_t dash = name.find_last_not_of("0123456789abcdef");
  return dash != name.npos && name[dash] == '-' && name.size() - dash - 1 == kSourcesPartDigits;
}

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      printable.append(text.data(), length);
    } else {
      absl::StrAppend(&printable, "\\x", absl::Hex(text[0], absl::kZeroPad2));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return printable;
}

std::string FromPrintable(absl::string_view printable) {
  std::string text;
  for (size_t i = 0; i < printable.size(); ++i) {
    int byte = 0;
    const bool escaped =
        printable.substr(i, 2) == "\\x" && absl::SimpleHexAtoi(printable.substr(i + 2, 2), &byte);
    text += escaped ? static_cast<char>(byte) : printable[i];
    if (escaped) i += 3;
  }
  return text;
}

}  // namespace tf_databuf
