// Hands out a reader's batches without tf.data, and knows where its consumer stands.

#ifndef KERNELS_NUMPY_BATCH_ITERATOR_H_
#define KERNELS_NUMPY_BATCH_ITERATOR_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/owning_process.h"
#include "kernels/core/read_ahead.h"
#include "kernels/reading/epoch_dataset.h"

namespace tf_databuf {

// Each try to read a batch has a number, from 0. The consumer says at every call how many it has
// `taken`, and only that moves the position: one that is interrupted gets the same batch again.
//
// Wait() is thread-safe, and the rest is not. A forked child must not destroy its parent's.
class BatchIterator {
 public:
  struct Outcome : ReadAhead::Item {
    absl::Status status;  // OutOfRange at the end.
    std::vector<tensorflow::Tensor> tensors;
    EpochDataset::Bookmark after;
  };

  // It keeps a reference to `reader`, and reads nothing yet.
  explicit BatchIterator(const EpochDataset& reader);

  // The next outcome, or null if that has to be waited for.
  absl::StatusOr<std::shared_ptr<const Outcome>> Peek(int64_t taken);
  void Wait(int64_t taken, std::chrono::microseconds limit) { ahead_->Wait(taken, limit); }

  // As JSON.
  std::string State(int64_t taken);

  // Requires that Peek() has not been called. If it fails, nothing has changed.
  absl::Status Restore(absl::string_view state);

  const OwningProcess& owner() const { return owner_; }

 private:
  void Begin();
  void CatchUp(int64_t taken);

  const std::shared_ptr<const EpochDataset> reader_;
  const OwningProcess owner_;
  std::optional<ReadAhead> ahead_;
  int64_t taken_ = 0;
  EpochDataset::Bookmark at_;       // After those.
  EpochDataset::Bookmark offered_;  // After the one that Peek() gave last.
};

}  // namespace tf_databuf

#endif  // KERNELS_NUMPY_BATCH_ITERATOR_H_
