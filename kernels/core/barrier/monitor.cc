#include "kernels/core/barrier/monitor.h"

#include <utility>

namespace tf_databuf {

void Monitor::Run(absl::FunctionRef<void()> body) {
  Waiters settled;
  {
    MutexLock lock(mutex_);
    body();
    settled = Serve();
  }
  Finish(settled);
}

bool Monitor::Submit(const std::shared_ptr<Waiter>& waiter) {
  Waiters settled;
  bool parked = false;
  {
    MutexLock lock(mutex_);
    if (!waiter->outcome_ && waiter->admit) {
      if (absl::Status admitted = waiter->admit(); !admitted.ok()) waiter->outcome_ = admitted;
    }
    if (waiter->outcome_) {
      settled = {waiter};
    } else {
      auto& line = lines_[waiter->line];
      waiter->place_ = line.insert(line.end(), waiter);
      settled = Serve();
      parked = !waiter->outcome_;
    }
  }
  Finish(settled);
  return parked;
}

void Monitor::Abort(const std::shared_ptr<Waiter>& waiter, absl::Status reason) {
  Waiters settled;
  {
    MutexLock lock(mutex_);
    if (waiter->outcome_) return;
    waiter->outcome_ = std::move(reason);
    if (!waiter->place_) return;  // Submit will finish it.
    lines_[waiter->line].erase(*waiter->place_);
    settled = Serve();  // Those behind it may ask for less.
    settled.push_back(waiter);
  }
  Finish(settled);
}

Monitor::Waiters Monitor::Serve() {
  Waiters settled;
  while (ServeFirst(kInserts, settled) || ServeFirst(kTakes, settled)) {
  }
  return settled;
}

bool Monitor::ServeFirst(Line line, Waiters& settled) {
  if (lines_[line].empty()) return false;
  const std::shared_ptr<Waiter>& first = lines_[line].front();
  first->outcome_ = first->attempt();
  if (!first->outcome_) return false;
  settled.push_back(first);
  lines_[line].pop_front();
  return true;
}

void Monitor::Finish(const Waiters& settled) {
  for (const auto& waiter : settled) waiter->finish(*waiter->outcome_);
}

}  // namespace tf_databuf
