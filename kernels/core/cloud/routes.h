// Which URLs go through the gateway, and with what settings. Python decides that.

#ifndef KERNELS_CORE_CLOUD_ROUTES_H_
#define KERNELS_CORE_CLOUD_ROUTES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/core/cloud/disk_cache.h"

namespace tf_databuf {

struct Route {
  std::string prefix;                // It ends in a slash.
  std::vector<std::string> command;  // Starts the gateway.
  std::string settings;              // For the gateway alone: they hold credentials.
  std::optional<DiskCache> cache;
};

// Adds the route that `json` describes, in place of any with its prefix. Thread-safe.
bool AddRoute(absl::string_view json);

// The one with the longest prefix of `url`, or null. It stays valid. Thread-safe.
const Route* RouteOf(absl::string_view url);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_ROUTES_H_
