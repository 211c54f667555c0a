#include "kernels/core/json.h"

#include <memory>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::Status CheckNesting(absl::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      i += c == '\\';
    } else if (c == '/') {
      // JsonCpp skips some comments even when strict, and a quote in one would hide brackets.
      return absl::InvalidArgumentError("it has a comment");
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      return absl::InvalidArgumentError(absl::StrCat("it nests deeper than ", kMaxJsonDepth));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json::Value> ParseJson(absl::string_view text) {
  TDB_RETURN_IF_ERROR(CheckNesting(text));
  Json::CharReaderBuilder builder;
  Json::CharReaderBuilder::strictMode(&builder.settings_);
  const std::unique_ptr<Json::CharReader> reader(builder.newCharReader());
  Json::Value value;
  if (text.empty() || !reader->parse(text.data(), text.data() + text.size(), &value, nullptr)) {
    return absl::InvalidArgumentError("it is not JSON");
  }
  return value;
}

std::string FormatJson(const Json::Value& value, bool indent) {
  Json::StreamWriterBuilder builder;
  builder["indentation"] = indent ? " " : "";
  builder["enableYAMLCompatibility"] = indent;  // No space before a colon.
  builder["commentStyle"] = "None";
  builder["emitUTF8"] = true;
  return Json::writeString(builder, value);
}

const Json::Value& Member(const Json::Value& value, absl::string_view name) {
  const Json::Value* member =
      value.isObject() ? value.find(name.data(), name.data() + name.size()) : nullptr;
  return member != nullptr ? *member : Json::Value::nullSingleton();
}

void UpdateJson(const Json::Value& more, bool replace, Json::Value& object) {
  if (!object.isObject()) object = Json::Value(Json::objectValue);
  if (!more.isObject()) return;
  for (const std::string& name : more.getMemberNames()) {
    if (replace || !object.isMember(name)) object[name] = more[name];
  }
}

std::optional<int64_t> AsInteger(const Json::Value& value) {
  return value.isInt64() ? std::optional<int64_t>(value.asInt64()) : std::nullopt;
}

std::optional<std::string> AsString(const Json::Value& value) {
  return value.isString() ? std::optional(value.asString()) : std::nullopt;
}

}  // namespace tf_databuf
