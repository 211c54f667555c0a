#include "kernels/core/read_ahead.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/core/cloud/patience.h"

namespace tf_databuf {
namespace {

using namespace std::chrono_literals;

// Waking a consumer costs as much as making a small item, so one that is hungry first sleeps this
// long, while several pile up.
constexpr std::chrono::microseconds kNap = 400us;

// A read from a disk that hangs does not hold up the exit for longer.
constexpr std::chrono::seconds kPatienceAtExit = 5s;

std::atomic<int> running_threads{0};
std::atomic<bool> is_exiting{false};

// A thread that went on would meet static objects that have been destroyed.
void StopThreads() {
  is_exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + kPatienceAtExit;
  while (running_threads > 0 && std::chrono::steady_clock::now() < deadline) {
    GiveUpOnRows();
    std::this_thread::sleep_for(1ms);
  }
}

absl::Status StartThread(std::function<void()> work) {
  [[maybe_unused]] static const int registered =
      std::atexit(StopThreads) + pthread_atfork(nullptr, nullptr, [] { running_threads = 0; });
  ++running_threads;
  try {
    std::thread([work = std::move(work)]() mutable {
      pthread_setname_np(pthread_self(), "databuf_ahead");
      std::exchange(work, nullptr)();
      --running_threads;
    }).detach();
  } catch (const std::system_error& error) {
    --running_threads;
    return absl::ResourceExhaustedError(
        absl::StrCat("There is no thread to read ahead on: ", error.what(), "."));
  }
  return absl::OkStatus();
}

}  // namespace

struct ReadAhead::Queue {
  int64_t size() const { return items.size(); }
  int64_t end() const { return first + size(); }

  // Whether it is less than one `parts`th full. The consumer still has the first item.
  bool HasRoom(int parts) const {
    if (is_abandoned || is_exiting || (!items.empty() && items.back()->pauses)) return false;
    return size() <= 2 || (size() * parts < kMaxItems && bytes * parts < kMaxBytes);
  }

  void Fill() {
    std::unique_lock<std::mutex> lock(mutex);
    while (HasRoom(1)) {
      lock.unlock();
      std::shared_ptr<const Item> item = make();
      lock.lock();
      bytes += item->bytes;
      items.push_back(std::move(item));
      made.notify_all();
    }
    is_filling = false;
    stopped.notify_all();
  }

  std::function<std::shared_ptr<const Item>()> make;
  std::mutex mutex;  // Guards all below.
  std::condition_variable made;
  std::condition_variable stopped;
  std::deque<std::shared_ptr<const Item>> items;
  int64_t first = 0;  // The number of the first of those.
  int64_t bytes = 0;
  bool is_filling = false;
  bool is_abandoned = false;
};

ReadAhead::ReadAhead(std::function<std::shared_ptr<const Item>()> make)
    : queue_(std::make_shared<Queue>()) {
  queue_->make = std::move(make);
}

ReadAhead::~ReadAhead() {
  std::lock_guard<std::mutex> lock(queue_->mutex);
  queue_->is_abandoned = true;
}

absl::StatusOr<std::shared_ptr<const ReadAhead::Item>> ReadAhead::Find(int64_t number) {
  Queue& queue = *queue_;
  std::shared_ptr<const Item> dropped;  // It is destroyed outside the lock.
  std::lock_guard<std::mutex> lock(queue.mutex);
  for (; queue.first < number && !queue.items.empty(); ++queue.first) {
    dropped = std::move(queue.items.front());
    queue.items.pop_front();
    queue.bytes -= dropped->bytes;
  }
  if (!queue.is_filling && queue.HasRoom(2)) {
    const absl::Status status = StartThread([shared = queue_] { shared->Fill(); });
    if (!status.ok() && queue.items.empty()) return status;
    queue.is_filling = status.ok();
  }
  return queue.first == number && !queue.items.empty() ? queue.items.front() : nullptr;
}

void ReadAhead::Wait(int64_t number, std::chrono::microseconds limit) {
  Queue& queue = *queue_;
  std::unique_lock<std::mutex> lock(queue.mutex);
  const auto is_made = [&] { return number < queue.end(); };
  if (is_made()) return;
  queue.stopped.wait_for(lock, std::min(kNap, limit), [&] { return !queue.is_filling; });
  queue.made.wait_for(lock, limit, is_made);
}

}  // namespace tf_databuf
