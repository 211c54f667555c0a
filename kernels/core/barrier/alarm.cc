#include "kernels/core/barrier/alarm.h"

#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "kernels/core/interruption.h"
#include "kernels/core/mutex.h"
#include "kernels/core/per_process.h"

namespace tf_databuf {
namespace {

using Clock = std::chrono::steady_clock;

// A signal handler may not notify a condition, so the thread polls while any alarm is set.
constexpr std::chrono::milliseconds kTick(20);

struct Setting {
  Clock::time_point deadline;
  unsigned interrupts_before;
  std::function<void(absl::Status)> ring;
};

class Ticker {
 public:
  // Never destroyed: its thread runs until the process ends. A forked child lacks that thread, and
  // gets a ticker of its own.
  static Ticker& Get() {
    static auto* const tickers = new PerProcess<Ticker>;
    return tickers->Get([] { return Ticker(); });
  }

  void Set(const Alarm* alarm, Setting setting) {
    MutexLock lock(mutex_);
    if (!std::exchange(started_, true)) Start();
    settings_.emplace(alarm, std::move(setting));
    any_set_.NotifyAll();
  }

  void Clear(const Alarm* alarm) {
    MutexLock lock(mutex_);
    settings_.erase(alarm);
  }

 private:
  void Start() {
    std::thread([this] {
      while (true) {
        std::this_thread::sleep_for(kTick);
        for (const auto& [setting, reason] : TakeDue()) setting.ring(reason);
      }
    }).detach();
  }

  std::vector<std::pair<Setting, absl::Status>> TakeDue() {
    MutexLock lock(mutex_);
    while (settings_.empty()) any_set_.Wait(mutex_);
    std::vector<std::pair<Setting, absl::Status>> due;
    const Clock::time_point now = Clock::now();
    for (auto it = settings_.begin(); it != settings_.end();) {
      const bool interrupted = it->second.interrupts_before != InterruptsSoFar();
      if (!interrupted && now < it->second.deadline) {
        ++it;
        continue;
      }
      due.emplace_back(std::move(it->second),
                       interrupted ? absl::CancelledError("The wait was interrupted by Ctrl-C.")
                                   : absl::DeadlineExceededError("The wait timed out."));
      it = settings_.erase(it);
    }
    return due;
  }

  Mutex mutex_;
  Condition any_set_;
  bool started_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<const Alarm*, Setting> settings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Alarm::Alarm(std::optional<std::chrono::milliseconds> timeout,
             std::function<void(absl::Status)> ring) {
  const Clock::time_point deadline = timeout ? Clock::now() + *timeout : Clock::time_point::max();
  Ticker::Get().Set(this, {deadline, InterruptsSoFar(), std::move(ring)});
}

Alarm::~Alarm() { Ticker::Get().Clear(this); }

}  // namespace tf_databuf
