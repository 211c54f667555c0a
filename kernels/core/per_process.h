#ifndef KERNELS_CORE_PER_PROCESS_H_
#define KERNELS_CORE_PER_PROCESS_H_

#include <atomic>

#include "kernels/core/owning_process.h"

namespace tf_databuf {

// A T that each process makes for itself, at its first use: for whatever involves threads. A forked
// child never touches or destroys its parent's. Thread-safe.
template <typename T>
class PerProcess {
 public:
  ~PerProcess() {
    if (IsOurs(slot_)) delete slot_.load();
  }

  // Threads that race may each call `make`, and all get one of the results.
  template <typename Make>
  T& Get(Make make) {
    Slot* slot = slot_;
    if (IsOurs(slot)) return slot->value;
    Slot* const made = new Slot{OwningProcess(), make()};
    if (slot_.compare_exchange_strong(slot, made)) return made->value;
    delete made;
    return slot->value;
  }

 private:
  struct Slot {
    OwningProcess owner;
    T value;
  };

  static bool IsOurs(const Slot* slot) { return slot != nullptr && slot->owner.IsThisOne(); }

  std::atomic<Slot*> slot_{nullptr};
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PER_PROCESS_H_
