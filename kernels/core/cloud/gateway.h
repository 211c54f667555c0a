// The process that speaks to object stores for this one: tf_databuf/cloud/gateway.py.
//
// Its client is a Python library that does not survive a fork. In a process of its own, no kernel
// waits for the interpreter's lock, no thread meets an interpreter that is shutting down, and a
// wait can be left at any time. It starts at the first request and ends with this process.
//
// A message, either way, is two 64-bit sizes, a JSON head and a body of those sizes.

#ifndef KERNELS_CORE_CLOUD_GATEWAY_H_
#define KERNELS_CORE_CLOUD_GATEWAY_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/cloud/descriptor.h"
#include "kernels/core/cloud/patience.h"
#include "kernels/core/json.h"
#include "kernels/core/mutex.h"

namespace tf_databuf {

struct GatewayRequest {
  Json::Value head;
  absl::string_view body;
  absl::Span<char> out;  // Takes the reply's body, if it is of just this size.
};

struct GatewayReply {
  Json::Value head;
  std::string body;  // Unless `out` took it.
  bool filled_out = false;
};

// Carries one request at a time. Not thread-safe.
class GatewayLine {
 public:
  explicit GatewayLine(OwnedDescriptor socket) : socket_(std::move(socket)) {}

  // An error is the line's own, and leaves it useless. The store's are in the reply.
  absl::StatusOr<GatewayReply> Exchange(const GatewayRequest& request, const Patience& patience);

 private:
  absl::Status Send(absl::string_view bytes, const Patience& patience);
  absl::Status Receive(absl::Span<char> out, const Patience& patience);
  absl::Status AwaitAfter(ssize_t result, short event, const Patience& patience);

  OwnedDescriptor socket_;
};

// Thread-safe.
class Gateway {
 public:
  // That of this process. `command` starts it, now or if it has died.
  static Gateway& Get(const std::vector<std::string>& command);

  absl::StatusOr<GatewayLine> NewLine();

  // For a request that stands alone, and may be sent twice.
  absl::StatusOr<GatewayReply> Exchange(const GatewayRequest& request, const Patience& patience);

 private:
  explicit Gateway(std::vector<std::string> command) : command_(std::move(command)) {}

  absl::Status Start() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<GatewayLine> IdleLine();

  const std::vector<std::string> command_;
  Mutex mutex_;
  pid_t pid_ ABSL_GUARDED_BY(mutex_) = 0;
  OwnedDescriptor door_ ABSL_GUARDED_BY(mutex_);  // Its standard input, through which lines pass.
  std::vector<GatewayLine> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_GATEWAY_H_
