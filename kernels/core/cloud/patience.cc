#include "kernels/core/cloud/patience.h"

#include <atomic>
#include <chrono>

namespace tf_databuf {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough for every waiting thread to look, and for the queue behind them to empty.
constexpr std::chrono::milliseconds kMoment(300);

std::atomic<Clock::rep> no_rows_until{0};

}  // namespace

absl::Status Patience::Check() const {
  if (is_for_rows_ && Clock::now().time_since_epoch().count() < no_rows_until) {
    return absl::CancelledError("The work was interrupted.");
  }
  const absl::Status status = interruption_.Check();
  if (is_for_rows_ && !status.ok()) GiveUpOnRows();
  return status;
}

void GiveUpOnRows() { no_rows_until = (Clock::now() + kMoment).time_since_epoch().count(); }

}  // namespace tf_databuf
