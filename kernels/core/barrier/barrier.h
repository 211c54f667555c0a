// Tuples whose components arrive separately, and which leave in the order of their first arrival.

#ifndef KERNELS_CORE_BARRIER_BARRIER_H_
#define KERNELS_CORE_BARRIER_BARRIER_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "kernels/core/status.h"

namespace tf_databuf {

enum class Phase {
  kOpen,
  kClosed,     // No new keys, but incomplete tuples may be completed.
  kCancelled,  // No inserts at all.
};

// A key as error messages show it. Keys are arbitrary bytes, and messages must be UTF-8.
inline std::string Quoted(const std::string& key) {
  return absl::StrCat("\"", absl::CHexEscape(key), "\"");
}

// Never waits and is not thread-safe: a Monitor adds both. A call that fails changes nothing.
template <typename Value>
class Barrier {
 public:
  static constexpr int64_t kFirstIndex = std::numeric_limits<int64_t>::min();

  struct Tuple {
    std::string key;
    int64_t index;     // Counts the inserts that brought new keys.
    int64_t position;  // Orders the keys of one insert.
    std::vector<std::optional<Value>> values;

    std::pair<int64_t, int64_t> order() const { return {index, position}; }
    bool complete() const {
      return std::all_of(values.begin(), values.end(), [](auto& v) { return v.has_value(); });
    }
  };

  // Says whether `other` can be in one batch with `first`.
  using Fits = absl::FunctionRef<absl::Status(const Tuple& first, const Tuple& other)>;

  explicit Barrier(int num_components) : num_components_(num_components) {}

  int64_t ready_size() const { return ready_.size(); }
  int64_t incomplete_size() const { return incomplete_.size(); }
  int64_t next_index() const { return next_index_; }
  Phase phase() const { return phase_; }

  // Sets one component for each key. A key whose tuple is complete starts another tuple.
  absl::Status Insert(int component, const std::vector<std::string>& keys,
                      std::vector<Value> values) {
    TDB_RETURN_IF_ERROR(CheckInsert(component, keys));
    std::optional<int64_t> index;
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [it, is_new] = incomplete_.try_emplace(keys[i]);
      Tuple& tuple = it->second;
      if (is_new) {
        if (!index) index = NewIndex();
        tuple = EmptyTuple(keys[i], *index);
        tuple.position = i;
      }
      tuple.values[component] = std::move(values[i]);
      if (tuple.complete()) Place(std::move(incomplete_.extract(it).mapped()));
    }
    return absl::OkStatus();
  }

  // Moves the `count` earliest complete tuples to `taken`. Gives nullopt while more inserts could
  // make that possible. Once closed, `allow_fewer` settles for those that are complete now.
  std::optional<absl::Status> TryTake(int64_t count, bool allow_fewer, Fits fits,
                                      std::vector<Tuple>& taken) {
    if (phase_ != Phase::kOpen) {
      const int64_t left = ready_size() + incomplete_size();
      if (left == 0 || (left < count && !allow_fewer)) {
        return absl::OutOfRangeError(
            absl::StrCat("The barrier is closed and has insufficient elements (requested ", count,
                         ", total size ", left, ")."));
      }
      if (allow_fewer && !ready_.empty()) count = std::min(count, ready_size());
    }
    if (ready_size() < count) return std::nullopt;

    auto end = ready_.begin();
    for (int64_t i = 0; i < count; ++i, ++end) {
      TDB_RETURN_IF_ERROR(fits(ready_.begin()->second, end->second));
    }
    taken.reserve(count);
    for (auto it = ready_.begin(); it != end; it = ready_.erase(it)) {
      taken.push_back(std::move(it->second));
    }
    return absl::OkStatus();
  }

  // Cancelling drops the incomplete tuples.
  void Close(bool cancel) {
    phase_ = std::max(phase_, cancel ? Phase::kCancelled : Phase::kClosed);
    if (cancel) incomplete_.clear();
  }

  // The rest is for checkpoints, and for classes that order the tuples themselves.

  int64_t NewIndex() { return next_index_++; }

  Tuple EmptyTuple(std::string key, int64_t index) const {
    return {std::move(key), index, 0, std::vector<std::optional<Value>>(num_components_)};
  }

  // Adds a tuple in any phase. Its order must be new, and so must its key if it is incomplete.
  void Place(Tuple tuple) {
    if (tuple.complete()) {
      ready_.try_emplace(tuple.order(), std::move(tuple));
    } else {
      incomplete_.try_emplace(std::string(tuple.key), std::move(tuple));
    }
  }

  const Tuple* FindIncomplete(const std::string& key) const {
    const auto it = incomplete_.find(key);
    return it == incomplete_.end() ? nullptr : &it->second;
  }

  // Removes the complete tuple that was placed with `index`, if there is one.
  bool RemoveReady(int64_t index) { return ready_.erase({index, 0}) > 0; }

  // Every tuple, the earliest first.
  std::vector<Tuple> Tuples() const {
    std::vector<Tuple> tuples;
    for (const auto& [order, tuple] : ready_) tuples.push_back(tuple);
    for (const auto& [key, tuple] : incomplete_) tuples.push_back(tuple);
    std::sort(tuples.begin(), tuples.end(), [](auto& a, auto& b) { return a.order() < b.order(); });
    return tuples;
  }

  // Drops every tuple.
  void Reset(int64_t next_index, Phase phase) {
    ready_.clear();
    incomplete_.clear();
    next_index_ = next_index;
    phase_ = phase;
  }

 private:
  absl::Status CheckInsert(int component, const std::vector<std::string>& keys) const {
    const auto set_twice = [component](const std::string& key) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The key ", Quoted(key), " already has a value for component ", component, "."));
    };
    if (phase_ == Phase::kCancelled && keys.empty()) {
      return absl::CancelledError("The barrier is closed, and its inserts are cancelled.");
    }
    for (const std::string& key : keys) {
      const Tuple* tuple = FindIncomplete(key);
      if (tuple == nullptr && phase_ != Phase::kOpen) {
        return absl::CancelledError(
            absl::StrCat("The barrier is closed, and the key ", Quoted(key), " is not in it."));
      }
      if (tuple != nullptr && tuple->values[component]) return set_twice(key);
    }
    std::vector<std::string_view> sorted(keys.begin(), keys.end());
    std::sort(sorted.begin(), sorted.end());
    const auto repeated = std::adjacent_find(sorted.begin(), sorted.end());
    return repeated == sorted.end() ? absl::OkStatus() : set_twice(std::string(*repeated));
  }

  const int num_components_;
  int64_t next_index_ = kFirstIndex;
  Phase phase_ = Phase::kOpen;
  std::unordered_map<std::string, Tuple> incomplete_;
  std::map<std::pair<int64_t, int64_t>, Tuple> ready_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BARRIER_BARRIER_H_
