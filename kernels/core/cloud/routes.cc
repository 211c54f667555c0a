#include "kernels/core/cloud/routes.h"

#include <atomic>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/json.h"

namespace tf_databuf {
namespace {

// A list that only grows needs no lock, which a fork could leave held.
struct Node {
  Route route;
  const Node* older;
};

std::atomic<const Node*> newest{nullptr};

}  // namespace

bool AddRoute(absl::string_view json) {
  const Json::Value fields = ParseJson(json).value_or(Json::Value());
  const auto text = [&](const char* name) { return AsString(Member(fields, name)).value_or(""); };
  Route route{text("prefix"), {}, text("settings")};
  for (const Json::Value& word : Member(fields, "command")) {
    route.command.push_back(AsString(word).value_or(""));
  }
  if (route.prefix.empty() || route.command.empty()) return false;
  if (!text("cache_dir").empty()) {
    route.cache.emplace(text("cache_dir"), AsInteger(Member(fields, "cache_bytes")).value_or(0));
  }
  Node* const node = new Node{std::move(route), newest};
  while (!newest.compare_exchange_weak(node->older, node)) continue;
  return true;
}

const Route* RouteOf(absl::string_view url) {
  const std::string folder = absl::StrCat(url, "/");
  const Route* best = nullptr;
  for (const Node* node = newest; node != nullptr; node = node->older) {
    const bool is_longer = best == nullptr || node->route.prefix.size() > best->prefix.size();
    if (is_longer && absl::StartsWith(folder, node->route.prefix)) best = &node->route;
  }
  return best;
}

}  // namespace tf_databuf
