// The writing pass: hands a snapshot's input through, and appends each row to the snapshot.

#ifndef KERNELS_SNAPSHOT_WRITING_RECORDER_H_
#define KERNELS_SNAPSHOT_WRITING_RECORDER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/unfinished_snapshot.h"
#include "kernels/position/cursor.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/writing/snapshot_dataset.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Commits the snapshot with the last row. Whatever goes wrong with writing, it gives the snapshot
// up and goes on handing rows through, so that none is lost to the consumer. Not thread-safe.
class Recorder {
 public:
  // Where a pass can go on from.
  struct Bookmark {
    SavedState position;
    std::optional<std::string>
        unfinished;          // Its state there: empty for none, absent for a new one.
    int64_t rows_since = 0;  // The consumer has them, so they are only written again.
  };

  // Starts the input as a child of `parent`, at its beginning or at a `saved` position. Without a
  // snapshot to write it only hands rows through.
  static absl::StatusOr<std::unique_ptr<Recorder>> Start(
      tensorflow::data::IteratorContext* ctx, const SnapshotDataset& dataset,
      const tensorflow::data::IteratorBase& parent, std::unique_ptr<UnfinishedSnapshot> unfinished,
      tensorflow::data::IteratorStateReader* saved = nullptr);

  // Follows a Start() at a bookmark's position, with the rest of that bookmark.
  absl::Status GoOnFrom(std::optional<std::string> unfinished, int64_t rows_since);

  // Mostly the present position. Where that would not restore, it is an earlier one.
  absl::StatusOr<Bookmark> Save(tensorflow::data::SerializationContext* ctx);

  // Only the input's own errors come from here.
  absl::Status Next(tensorflow::data::IteratorContext* ctx, std::vector<tensorflow::Tensor>* row,
                    bool* end);

  // Writes the rest of the input now if it is known to have fewer than `rows` rows left, which the
  // consumer is going to drop and so may never ask for.
  void FinishIfFewerThan(tensorflow::data::IteratorContext* ctx, int64_t rows);

  // The unfinished snapshot's state; empty if there is none, or if saving it has just failed.
  std::string SaveUnfinished();

  // Why the snapshot was given up, once. It is no fault if it means kSuperseded.
  absl::Status TakeFailure() { return std::exchange(failure_, absl::OkStatus()); }

  // Null once it has been committed or given up.
  const UnfinishedSnapshot* unfinished() const { return unfinished_.get(); }

  // How many rows the snapshot has, or had at last.
  int64_t rows_written() const { return rows_written_; }

  // Whether the input has reported its end, and must not be asked or saved any more.
  bool ended() const { return ended_; }

  Cursor& input() { return *input_; }

 private:
  Recorder(const SnapshotDataset& dataset, std::unique_ptr<UnfinishedSnapshot> unfinished);

  absl::Status Take(tensorflow::data::IteratorContext* ctx, std::vector<tensorflow::Tensor>* row,
                    bool* end);
  absl::Status Record(tensorflow::data::IteratorContext* ctx,
                      const std::vector<tensorflow::Tensor>& row);
  absl::Status ExpectEnd(tensorflow::data::IteratorContext* ctx);
  absl::Status Commit(tensorflow::data::IteratorContext* ctx);
  void StopUnlessOk(absl::Status status);

  const SnapshotDataset& dataset_;
  const int64_t expected_rows_;
  std::unique_ptr<UnfinishedSnapshot> unfinished_;
  int64_t rows_written_;
  std::unique_ptr<Cursor> input_;
  std::unique_ptr<tensorflow::data::InstantiatedCapturedFunction> shard_func_;
  CellViewer viewer_;
  Bookmark fallback_;         // It holds on to buffers, so only a mixture is worth renewing it for.
  int64_t rows_to_skip_ = 0;  // Of its `rows_since`, those that the input has yet to give.
  bool ended_ = false;
  absl::Status failure_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_RECORDER_H_
