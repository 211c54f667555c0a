// Walks through the epochs of a reader, for tf.data's iterators and for those of NumPy batches.

#ifndef KERNELS_READING_CURSOR_H_
#define KERNELS_READING_CURSOR_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/reading/epoch_dataset.h"
#include "kernels/reading/retries.h"

namespace tf_databuf {

// Only Begin() touches the dataset's epoch counter, so a cursor may run ahead of its consumer. The
// dataset must outlive it. Not thread-safe.
class EpochDataset::Cursor {
 public:
  Cursor(const EpochDataset& dataset, Bookmark bookmark, Retries retries)
      : dataset_(dataset), at_(bookmark), retries_(retries) {}

  const Bookmark& bookmark() const { return at_; }
  void Restore(Bookmark bookmark);

  // Takes the first epoch, unless that has been done or there is nothing to read. Next() and Skip()
  // require it.
  void Begin(const tensorflow::data::IteratorBase* iterator = nullptr);

  // Appends the next element. False at the end. An error means kPositionKept if the next call will
  // try the same element.
  absl::StatusOr<bool> Next(tensorflow::Allocator* allocator, std::vector<tensorflow::Tensor>* out);

  // Moves past up to `wanted` elements, and says how many. If it fails, it stays where it was.
  absl::StatusOr<int64_t> Skip(int64_t wanted);

  // For a reader whose steps are dealt out: these two never leave an epoch by themselves.
  void JumpTo(int64_t epoch, int64_t position);
  absl::StatusOr<bool> NextInEpoch(tensorflow::Allocator* allocator,
                                   std::vector<tensorflow::Tensor>* out);

  bool retrying() const { return retries_.retrying(); }
  bool has_failed() const { return failed_; }

 private:
  bool HasEpoch() const;
  void MoveTo(Place place);
  absl::Status StartPass();

  const EpochDataset& dataset_;
  Bookmark at_;
  Retries retries_;
  std::unique_ptr<Pass> pass_;
  bool failed_ = false;  // The pass could not start, and was given up.
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_CURSOR_H_
