#include "kernels/core/snapshot/policy_parser.h"

#include "absl/strings/str_cat.h"
#include "kernels/core/snapshot/legacy_policy.h"
#include "kernels/core/snapshot/standard_policy.h"

namespace tf_databuf {

absl::StatusOr<std::unique_ptr<const Policy>> ParsePolicy(const Json::Value& json) {
  const auto integer = [&json](const char* name) {
    return AsInteger(Member(json, name)).value_or(-1);
  };
  const auto text = [&json](const char* name) { return AsString(Member(json, name)).value_or(""); };

  const int64_t shards = integer("shards"), part = integer("part"), parts = integer("parts");
  if (text("kind") == "standard" && shards >= 0 && shards <= kMaxShards && part >= 0 &&
      part < parts && parts <= kMaxParts) {
    if (parts == 1) return std::make_unique<StandardPolicy>(shards);
    if (shards > 0) return std::make_unique<PartPolicy>(shards, part, parts);
  }
  if (text("kind") == "legacy" && integer("file_bytes") > 0 && integer("expiry_seconds") >= 0) {
    using Mode = LegacyPolicy::Mode;
    for (const auto& [name, mode] :
         {std::pair{"auto", Mode::kAuto}, {"read", Mode::kRead}, {"write", Mode::kWrite}}) {
      if (text("mode") != name) continue;
      return std::make_unique<LegacyPolicy>(mode, Member(json, "named") == Json::Value(true),
                                            integer("file_bytes"), integer("expiry_seconds"));
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("Invalid snapshot policy ", FormatJson(json)));
}

}  // namespace tf_databuf
