// When a reader tries a failed element again, and when it moves on.

#ifndef KERNELS_READING_RETRIES_H_
#define KERNELS_READING_RETRIES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "kernels/core/errors.h"

namespace tf_databuf {

// A reader stays where it failed, so that a retry gives the same element. But a consumer that drops
// errors would then ask for ever, so there are limits. Not thread-safe.
class Retries {
 public:
  static constexpr int kTriesUnderIgnoreErrors = 3;
  static constexpr int kTriesOfDamage = 100;  // For a loop that skips DataLossError by hand.

  // An iterator's prefix lists the stages that consume it.
  explicit Retries(absl::string_view prefix)
      : errors_are_ignored_(absl::StrContains(prefix, "::IgnoreErrors")) {}

  // To be told the outcome of every try. Says whether the element is to be tried again.
  bool TryAgain(const absl::Status& outcome) {
    const bool again = !outcome.ok() && Allows(outcome, failures_ + 1);
    failures_ = again ? failures_ + 1 : 0;
    return again;
  }

  // Whether the last try failed, and the next is of the same element.
  bool retrying() const { return failures_ > 0; }

  bool errors_are_ignored() const { return errors_are_ignored_; }
  void Reset() { failures_ = 0; }

 private:
  bool Allows(const absl::Status& error, int64_t failures) const {
    if (Means(Meaning::kUnfitRows, error)) return false;
    if (absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error) || absl::IsCancelled(error)) {
      return true;
    }
    if (errors_are_ignored_) return failures < kTriesUnderIgnoreErrors;
    return MayPass(error) || failures < kTriesOfDamage;
  }

  const bool errors_are_ignored_;
  int64_t failures_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_RETRIES_H_
