// Lets the copies that tf.data's rewrites make of a dataset find the state of the original.

#ifndef KERNELS_CORE_SHARED_BY_NAME_H_
#define KERNELS_CORE_SHARED_BY_NAME_H_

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

// The T of this name that someone in the process still holds, or else a new one made from
// `arguments`, which have to be of the same types at every call for a T. Thread-safe.
template <typename T, typename... Arguments>
std::shared_ptr<T> SharedByName(const std::string& name, Arguments&... arguments) {
  struct Registry {
    Mutex mutex;
    std::map<std::string, std::weak_ptr<T>> objects ABSL_GUARDED_BY(mutex);
    size_t size_after_sweep ABSL_GUARDED_BY(mutex) = 0;
  };
  static Registry& registry = *new Registry;
  MutexLock lock(registry.mutex);
  auto& objects = registry.objects;
  if (objects.size() > 2 * registry.size_after_sweep) {
    for (auto entry = objects.begin(); entry != objects.end();) {
      entry = entry->second.expired() ? objects.erase(entry) : std::next(entry);
    }
    registry.size_after_sweep = objects.size();
  }
  std::shared_ptr<T> object = objects[name].lock();
  if (object == nullptr) objects[name] = object = std::make_shared<T>(arguments...);
  return object;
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
