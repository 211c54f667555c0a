// An iterator over a pipeline, together with all else that decides its further elements.

#ifndef KERNELS_POSITION_CURSOR_H_
#define KERNELS_POSITION_CURSOR_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/position/epoch_counters.h"
#include "kernels/position/mixtures.h"
#include "kernels/position/saved_state.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Not thread-safe.
class Cursor {
 public:
  struct Position {
    SavedState state;
    std::string obstacle;  // Why the pass might go on with other rows, or empty.
    Mixtures mixtures = Mixtures::kNone;
    bool holds_error = false;

    // If not, the restored iterator would never end, or would fail in every run.
    bool restores() const { return mixtures != Mixtures::kAnInputEnded && !holds_error; }
  };

  // Starts `pipeline` as a child of `parent`, whose prefix its own values are saved under. With a
  // `saved` position, it starts there. `obstacle` is what tf_databuf.pipelines has found, if any.
  static absl::StatusOr<std::unique_ptr<Cursor>> Open(
      tensorflow::data::IteratorContext* ctx, const tensorflow::data::DatasetBase& pipeline,
      const tensorflow::data::IteratorBase& parent, std::string obstacle,
      tensorflow::data::IteratorStateReader* saved = nullptr);

  // The obstacle of the position that was saved under this prefix.
  static std::string ObstacleIn(tensorflow::data::IteratorStateReader& saved,
                                const std::string& prefix);

  // Makes ObstacleIn() give `obstacle` for this position of the cursor's.
  absl::Status Mark(const std::string& obstacle, SavedState* position) const;

  absl::Status Next(tensorflow::data::IteratorContext* ctx, std::vector<tensorflow::Tensor>* row,
                    bool* end);

  absl::StatusOr<Position> Tell(tensorflow::data::SerializationContext* ctx);

  // The position before the pass's first row.
  absl::StatusOr<SavedState> Beginning() const;

  // Whether it was opened at a position of release 0.1, which lacks a counter that it may need.
  bool lacks_counters() const { return lacks_counters_; }

 private:
  Cursor(std::string prefix, std::string obstacle)
      : prefix_(std::move(prefix)), obstacle_(std::move(obstacle)) {}

  absl::Status Restore(tensorflow::data::IteratorContext* ctx,
                       const tensorflow::data::DatasetBase& pipeline,
                       const tensorflow::data::IteratorBase& parent,
                       tensorflow::data::IteratorStateReader* saved);
  absl::Status SaveWithCounters(tensorflow::data::SerializationContext* ctx, SavedState* state);

  const std::string prefix_;
  std::string obstacle_;
  std::unique_ptr<EpochCounters> counters_;  // Null if no position could be exact.
  tensorflow::Tensor first_counts_;
  std::optional<tensorflow::Tensor> restored_counts_;  // Until the next row.
  std::unique_ptr<tensorflow::data::IteratorBase> iterator_;
  bool lacks_counters_ = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_CURSOR_H_
