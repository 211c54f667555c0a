// Makes a series of items on a thread, ahead of their consumer.

#ifndef KERNELS_CORE_READ_AHEAD_H_
#define KERNELS_CORE_READ_AHEAD_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"

namespace tf_databuf {

// It has a thread only while there is room for more, and nothing ever waits for that thread but the
// exit of the process. Thread-safe. A forked child must not use or destroy its parent's.
class ReadAhead {
 public:
  struct Item {
    virtual ~Item() = default;

    int64_t bytes = 0;
    bool pauses = false;  // The next one is not made until it is asked for.
  };

  // It is this far ahead at most, but always by two items of any size.
  static constexpr int64_t kMaxItems = 64;
  static constexpr int64_t kMaxBytes = 16 << 20;

  // `make` is called for one item at a time, and may outlive this object by one call.
  explicit ReadAhead(std::function<std::shared_ptr<const Item>()> make);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  // The item of this number, from 0, or null if it is not ready or has been dropped. Drops those
  // before it. Fails if no thread can be started to make it.
  absl::StatusOr<std::shared_ptr<const Item>> Find(int64_t number);

  // Returns when Find(), which has given null for that number, is worth calling again, or at the
  // latest after about `limit`.
  void Wait(int64_t number, std::chrono::microseconds limit);

 private:
  struct Queue;

  const std::shared_ptr<Queue> queue_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_READ_AHEAD_H_
