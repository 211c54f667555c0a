// Reads the members of JSON objects, and remembers the first that is missing or out of range.

#ifndef KERNELS_CORE_JSON_FIELDS_H_
#define KERNELS_CORE_JSON_FIELDS_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/json.h"

namespace tf_databuf {

// What is invalid reads as zero or as empty, so a run of members needs one check at its end.
class JsonFields {
 public:
  int64_t Integer(const Json::Value& json, const char* name,
                  int64_t min = std::numeric_limits<int64_t>::min(),
                  int64_t max = std::numeric_limits<int64_t>::max()) {
    const std::optional<int64_t> value = AsInteger(Member(json, name));
    return Require(value && *value >= min && *value <= max, name) ? *value : 0;
  }

  template <typename T = int64_t>
  std::vector<T> Integers(const Json::Value& json, const char* name) {
    std::vector<T> values;
    for (const Json::Value& item : Array(json, name)) {
      if (Require(item.isInt64() && item.asInt64() == static_cast<T>(item.asInt64()), name)) {
        values.push_back(item.asInt64());
      }
    }
    return values;
  }

  std::string Text(const Json::Value& json, const char* name) {
    const std::optional<std::string> text = AsString(Member(json, name));
    Require(text.has_value(), name);
    return text.value_or("");
  }

  // False if there is no such member.
  static bool Flag(const Json::Value& json, const char* name) {
    return Member(json, name) == Json::Value(true);
  }

  const Json::Value& Array(const Json::Value& json, const char* name) {
    const Json::Value& array = Member(json, name);
    return Require(array.isArray(), name) ? array : Json::Value::nullSingleton();
  }

  bool Require(bool condition, const char* name) {
    if (!condition && invalid_.empty()) invalid_ = absl::StrCat("\"", name, "\"");
    return condition;
  }

  // The first such name, in quotes; or empty.
  const std::string& invalid() const { return invalid_; }

  // InvalidArgument about `what`, unless all was valid.
  absl::Status Check(const char* what) const {
    if (invalid_.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(what, " has an invalid ", invalid_, "."));
  }

 private:
  std::string invalid_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_JSON_FIELDS_H_
