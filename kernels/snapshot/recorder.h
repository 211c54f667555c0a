// The writing pass: hands a snapshot's input through, and appends each row to a draft.

#ifndef KERNELS_SNAPSHOT_RECORDER_H_
#define KERNELS_SNAPSHOT_RECORDER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/draft.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/snapshot_dataset.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Commits the draft with the last row. Whatever goes wrong with writing, it gives the draft up and
// goes on handing rows through, so that none is lost to the consumer. Not thread-safe.
class Recorder {
 public:
  // Starts the input as a child of `parent`. Without a draft it only hands rows through.
  static absl::StatusOr<std::unique_ptr<Recorder>> Start(
      tensorflow::data::IteratorContext* ctx, const SnapshotDataset& dataset,
      const tensorflow::data::IteratorBase& parent, std::unique_ptr<Draft> draft);

  // Only the input's own errors come from here.
  absl::Status Next(tensorflow::data::IteratorContext* ctx, std::vector<tensorflow::Tensor>* row,
                    bool* end);

  // Writes the rest of the input now if it is known to have fewer than `rows` rows left, which the
  // consumer is going to drop and so may never ask for.
  void FinishIfFewerThan(tensorflow::data::IteratorContext* ctx, int64_t rows);

  // The draft's state; empty if there is no draft, or if saving it has just failed.
  std::string SaveDraft();

  // Why the draft was given up, once. It is no fault if it means kSuperseded.
  absl::Status TakeFailure() { return std::exchange(failure_, absl::OkStatus()); }

  // Null once it has been committed or given up.
  const Draft* draft() const { return draft_.get(); }

  // Whether the input has reported its end, and must not be asked or saved any more.
  bool ended() const { return ended_; }

  tensorflow::data::Checkpointable& input() { return *input_; }

 private:
  Recorder(const SnapshotDataset& dataset, std::unique_ptr<Draft> draft);

  absl::Status Record(tensorflow::data::IteratorContext* ctx,
                      const std::vector<tensorflow::Tensor>& row);
  absl::Status ExpectEnd(tensorflow::data::IteratorContext* ctx);
  absl::Status Commit(tensorflow::data::IteratorContext* ctx);
  void StopUnlessOk(absl::Status status);

  const SnapshotDataset& dataset_;
  const int64_t expected_rows_;
  std::unique_ptr<Draft> draft_;
  std::unique_ptr<tensorflow::data::IteratorBase> input_;
  std::unique_ptr<tensorflow::data::InstantiatedCapturedFunction> shard_func_;
  CellViewer viewer_;
  bool ended_ = false;
  absl::Status failure_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_RECORDER_H_
