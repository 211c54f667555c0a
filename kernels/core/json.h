// Safe use of the JsonCpp that TensorFlow ships, which aborts on deep nesting and on a value of
// an unexpected type. Read parsed text only through these functions, or after checking its type.

#ifndef KERNELS_CORE_JSON_H_
#define KERNELS_CORE_JSON_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "include/json/json.h"

namespace tf_databuf {

inline constexpr int kMaxJsonDepth = 200;

// Parses an object or an array. Anything else is InvalidArgument.
absl::StatusOr<Json::Value> ParseJson(absl::string_view text);

// Members come in name order. Text other than control characters is not escaped.
std::string FormatJson(const Json::Value& value, bool indent = false);

// The member `name`, or null if there is none or `value` is no object.
const Json::Value& Member(const Json::Value& value, absl::string_view name);

// Makes `object` one that has the members of `more` too. With `replace`, those win.
void UpdateJson(const Json::Value& more, bool replace, Json::Value& object);

std::optional<int64_t> AsInteger(const Json::Value& value);
std::optional<std::string> AsString(const Json::Value& value);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_JSON_H_
