#include "kernels/core/errors.h"

#include <cerrno>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace tf_databuf {
namespace {

using Code = absl::StatusCode;

std::string PayloadName(Meaning meaning) {
  constexpr const char* kNames[] = {"superseded", "in_use",     "ends_early",
                                    "fault",      "unfit_rows", "position_kept"};
  return absl::StrCat("tf_databuf/", kNames[static_cast<int>(meaning)]);
}

}  // namespace

absl::Status WithMeaning(Meaning meaning, absl::Status status) {
  status.SetPayload(PayloadName(meaning), absl::Cord());
  return status;
}

bool Means(Meaning meaning, const absl::Status& status) {
  return !status.ok() && status.GetPayload(PayloadName(meaning)).has_value();
}

absl::Status SupersededError(absl::string_view why) {
  return WithMeaning(Meaning::kSuperseded, absl::AbortedError(why));
}

absl::Status InUseError(absl::string_view folder) {
  return WithMeaning(Meaning::kInUse, absl::AbortedError(absl::StrCat(folder, " is in use.")));
}

absl::Status EndsEarlyError(absl::string_view path) {
  return WithMeaning(Meaning::kEndsEarly,
                     absl::FailedPreconditionError(absl::StrCat(path, " ends too early.")));
}

absl::Status FileSystemError(Code code, absl::string_view message) {
  const absl::Status status(code == Code::kOutOfRange ? Code::kResourceExhausted : code, message);
  const bool is_answer = code == Code::kNotFound || code == Code::kAlreadyExists ||
                         code == Code::kInvalidArgument || code == Code::kUnimplemented;
  return is_answer ? status : WithMeaning(Meaning::kFault, status);
}

absl::Status ErrnoError(int number, absl::string_view message) {
  const absl::Status status = absl::ErrnoToStatus(number, message);
  // Abseil counts a device that has gone, ENODEV or ENXIO, as NotFound.
  const bool gone = absl::IsNotFound(status) && number != ENOENT;
  return FileSystemError(gone ? Code::kUnknown : status.code(), status.message());
}

bool MayPass(const absl::Status& status) {
  switch (status.code()) {
    case Code::kAborted:
      return !Means(Meaning::kSuperseded, status);
    case Code::kCancelled:
    case Code::kDeadlineExceeded:
    case Code::kOutOfRange:
    case Code::kPermissionDenied:
    case Code::kResourceExhausted:
    case Code::kUnauthenticated:
    case Code::kUnavailable:
    case Code::kUnknown:  // EIO.
      return true;
    default:
      return Means(Meaning::kFault, status);
  }
}

}  // namespace tf_databuf
