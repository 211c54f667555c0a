#include "kernels/core/buffer/gate.h"

#include <string>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {

absl::Status Gate::Run(absl::FunctionRef<absl::Status()> work) {
  if (!buffer_.limit().limits()) return work();
  absl::Status outcome;
  monitor_.Run([&] { outcome = work(); });
  return outcome;
}

absl::Status Gate::TryNow(Side side, absl::FunctionRef<absl::Status()> work) {
  if (!buffer_.limit().limits()) return work();
  return Run([&] {
    const std::optional<absl::Status> outcome = Attempt(side, work);
    return outcome ? *outcome : TimeoutError(side);
  });
}

void Gate::Enter(Side side, std::chrono::milliseconds timeout,
                 const std::shared_ptr<Passage>& passage) {
  passage->line = side == kAdd ? Monitor::kInserts : Monitor::kTakes;
  passage->attempt = [this, side, &work = passage->work] { return Attempt(side, work); };
  if (!monitor_.Submit({passage, static_cast<Monitor::Waiter*>(passage.get())})) return;
  passage->alarm_.emplace(timeout, [this, side, weak = std::weak_ptr(passage)](absl::Status why) {
    if (const auto passage = weak.lock()) {
      Abort(passage, absl::IsDeadlineExceeded(why) ? TimeoutError(side) : why);
    }
  });
}

void Gate::Abort(const std::shared_ptr<Passage>& passage, absl::Status reason) {
  monitor_.Abort({passage, static_cast<Monitor::Waiter*>(passage.get())}, std::move(reason));
}

void Gate::CancelWaits(bool cancelled) {
  monitor_.Run([&] { cancelled_ = cancelled; });
}

std::optional<absl::Status> Gate::Attempt(Side side, absl::FunctionRef<absl::Status()> work) {
  const auto [size, credit] = buffer_.balance();
  const RateLimit& limit = buffer_.limit();
  if (side == kAdd ? limit.AdmitsAdd(size, credit) : limit.AdmitsDraw(size, credit)) return work();
  if (cancelled_) return absl::CancelledError("the wait was cancelled by cancel_waits.");
  return std::nullopt;
}

absl::Status Gate::TimeoutError(Side side) const {
  const int64_t size = buffer_.size();
  const RateLimit& limit = buffer_.limit();
  const std::string why =
      side == kDraw && size < limit.min_size
          ? absl::StrCat("it holds ", size, " rows and min_size is ", limit.min_size)
          : absl::StrCat(side == kAdd ? "adds" : "draws", " are ahead of ",
                         limit.samples_per_insert, " samples per insert");
  return absl::DeadlineExceededError(absl::StrCat(
      "timed out waiting for ", side == kAdd ? "draws" : "adds", ", because ", why,
      ". Nothing was changed. See that the other side runs, or give a longer timeout."));
}

}  // namespace tf_databuf
