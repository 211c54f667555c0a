// Steps of several environments, sampled as windows that lie within one episode.

#ifndef KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_
#define KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/core/buffer/buffer.h"

namespace tf_databuf {

// The row at index `step * num_envs + env` is that environment's step, counted from the oldest.
class TrajectoryBuffer : public Buffer {
 public:
  // The ring's capacity is a multiple of `num_envs`.
  TrajectoryBuffer(Ring ring, uint64_t seed, int64_t num_envs)
      : Buffer(std::move(ring), seed), num_envs_(num_envs) {}

  // Fails: rows come through AddStep.
  absl::Status Add(InputColumns columns, int64_t rows) override;

  // Adds a row for each flag. A flag other than zero ends its environment's episode.
  absl::Status AddStep(InputColumns columns, absl::Span<const double> is_last);

  // Takes time in proportion to the rows held. `length` is positive, here and below.
  int64_t CountWindows(int64_t length) const;

  // Draws `count` windows uniformly with replacement, and writes them one after the other.
  absl::Status SampleWindows(int64_t count, int64_t length, OutputColumns columns);

 private:
  struct Step {
    uint64_t run : 63;  // The steps of its episode up to and including it, overwritten ones too.
    uint64_t is_last : 1;
  };

  // A window is named by the index of its last row. None below this has all its rows held.
  int64_t FirstEnd(int64_t length) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool EndsWindow(int64_t index, int64_t length) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return steps_[ring_.SlotOf(index)].run >= static_cast<uint64_t>(length);
  }
  absl::StatusOr<std::vector<int64_t>> DrawEnds(size_t count, int64_t length) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The marks are each row's flag. The last of them belongs to the newest row.
  void MarkNewest(absl::Span<const double> is_last) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ClearMarks() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<double> ExportMarks() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AreValidMarks(absl::Span<const double> marks, int64_t rows) const override;
  void ImportMarks(absl::Span<const double> marks) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t num_envs_;
  std::vector<Step> steps_ ABSL_GUARDED_BY(mutex_);  // By slot.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_
