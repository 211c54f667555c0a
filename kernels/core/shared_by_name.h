// Lets the copies that tf.data's rewrites make of a dataset find the state of the original.

#ifndef KERNELS_CORE_SHARED_BY_NAME_H_
#define KERNELS_CORE_SHARED_BY_NAME_H_

#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"

namespace tf_databuf {

// What SharedByName() keeps for a T. A fork waits for its lock, under which no other is taken.
template <typename T>
class Registry {
 public:
  static Registry& Get() {
    static Registry* const registry = [] {
      static Registry* const made = new Registry;
      const auto lock = []() ABSL_NO_THREAD_SAFETY_ANALYSIS { made->mutex_.Lock(); };
      const auto unlock = []() ABSL_NO_THREAD_SAFETY_ANALYSIS { made->mutex_.Unlock(); };
      pthread_atfork(lock, unlock, unlock);
      return made;
    }();
    return *registry;
  }

  // What is still held under `name`, or else `object`, which takes its place.
  std::shared_ptr<T> Offer(const std::string& name, const std::shared_ptr<T>& object) {
    MutexLock lock(mutex_);
    if (objects_.size() > 2 * size_after_sweep_) {
      for (auto entry = objects_.begin(); entry != objects_.end();) {
        entry = entry->second.expired() ? objects_.erase(entry) : std::next(entry);
      }
      size_after_sweep_ = objects_.size();
    }
    if (std::shared_ptr<T> held = objects_[name].lock()) return held;
    objects_[name] = object;
    return object;
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::weak_ptr<T>> objects_ ABSL_GUARDED_BY(mutex_);
  size_t size_after_sweep_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The T of this name that someone in the process still holds, or else a new one made from
// `arguments`. Thread-safe.
template <typename T, typename... Arguments>
std::shared_ptr<T> SharedByName(const std::string& name, Arguments&... arguments) {
  Registry<T>& registry = Registry<T>::Get();
  if (std::shared_ptr<T> held = registry.Offer(name, nullptr)) return held;
  return registry.Offer(name, std::make_shared<T>(arguments...));
}

// The same for a value that takes long to make. Callers that come meanwhile wait for it.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> SharedResult(const std::string& name,
                                                      absl::FunctionRef<absl::StatusOr<T>()> make) {
  struct Slot {
    Mutex mutex;
    std::optional<T> value ABSL_GUARDED_BY(mutex);  // Never changes once it is set.
  };
  const std::shared_ptr<Slot> slot = SharedByName<Slot>(name);
  MutexLock lock(slot->mutex);
  if (!slot->value) {
    TDB_ASSIGN_OR_RETURN(T value, make());
    slot->value.emplace(std::move(value));
  }
  return std::shared_ptr<const T>(slot, &*slot->value);
}

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SHARED_BY_NAME_H_
