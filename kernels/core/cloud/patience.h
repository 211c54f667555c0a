// When a wait for an object store is given up.

#ifndef KERNELS_CORE_CLOUD_PATIENCE_H_
#define KERNELS_CORE_CLOUD_PATIENCE_H_

#include "absl/status/status.h"
#include "kernels/core/interruption.h"

namespace tf_databuf {

// That of one request, which Ctrl-C ends. Requests for rows end together: many are queued ahead of
// the consumer, who would otherwise wait for the next as soon as one has given up.
class Patience {
 public:
  explicit Patience(bool is_for_rows) : is_for_rows_(is_for_rows) {}

  // Cancelled if the wait should end.
  absl::Status Check() const;

 private:
  const bool is_for_rows_;
  const Interruption interruption_;
};

// Ends the requests for rows that are waiting, and those that begin within a moment.
void GiveUpOnRows();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_PATIENCE_H_
