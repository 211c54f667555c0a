#include "kernels/core/interruption.h"

#include <signal.h>

#include <atomic>
#include <utility>

namespace tf_databuf {
namespace {

using Clock = std::chrono::steady_clock;
using SignalHandler = void (*)(int);

// Work that takes less is never given up, so a program that survives Ctrl-C seldom loses any.
constexpr std::chrono::milliseconds kPatience(200);

std::atomic<unsigned> interrupts{0};
std::atomic<SignalHandler> chained_handler{nullptr};

void OnInterrupt(int signal) {
  chained_handler.load()(signal);
  ++interrupts;
}

}  // namespace

void WatchInterrupts() {
  struct sigaction action;
  if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO)) return;
  const SignalHandler current = action.sa_handler;
  if (current == SIG_DFL || current == SIG_IGN) return;
  // Only ever one handler is chained to: a later one may itself call ours.
  SignalHandler first = nullptr;
  if (!chained_handler.compare_exchange_strong(first, current) && first != current) return;
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

unsigned InterruptsSoFar() { return interrupts; }

Interruption::Interruption(std::function<bool()> cancelled)
    : cancelled_(std::move(cancelled)), start_(Clock::now()), interrupts_before_(interrupts) {}

absl::Status Interruption::Check() const {
  const bool asked = interrupts != interrupts_before_ || (cancelled_ && cancelled_());
  if (!asked || Clock::now() - start_ < kPatience) return absl::OkStatus();
  return absl::CancelledError("The work was interrupted.");
}

}  // namespace tf_databuf
