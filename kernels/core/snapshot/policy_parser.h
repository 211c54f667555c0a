// Makes the policy that an op's attribute describes.

#ifndef KERNELS_CORE_SNAPSHOT_POLICY_PARSER_H_
#define KERNELS_CORE_SNAPSHOT_POLICY_PARSER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/core/snapshot/policy.h"

namespace tf_databuf {

// From {"kind": "standard", "shards", "part", "parts"}, where no shards means that rows name
// theirs, or {"kind": "legacy", "mode", "named", "file_bytes", "expiry_seconds"}.
absl::StatusOr<std::unique_ptr<const Policy>> ParsePolicy(const Json::Value& json);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_POLICY_PARSER_H_
