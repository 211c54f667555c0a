// Proportional prioritized replay (Schaul et al., 2016).

#ifndef KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_
#define KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/core/buffer/buffer.h"
#include "kernels/core/buffer/sum_tree.h"

namespace tf_databuf {

// A row's mass is priority^alpha, and zero for priority zero.
class PrioritizedBuffer : public Buffer {
 public:
  // Below these, no sum of masses overflows.
  static constexpr double kMaxAlpha = 4;
  static constexpr double kMaxPriority = 1e60;

  PrioritizedBuffer(Ring ring, uint64_t seed, double alpha)
      : Buffer(std::move(ring), seed), alpha_(alpha) {}

  // Gives the rows the highest priority so far, and at least 1.
  absl::Status Add(InputColumns columns, int64_t rows) override;

  // Adds as many rows as there are priorities.
  absl::Status AddWithPriorities(InputColumns columns, absl::Span<const double> priorities);

  // Draws `ids.size()` rows independently. A weight is (least mass held / the row's mass)^beta.
  absl::Status SampleByPriority(double beta, OutputColumns columns, absl::Span<int64_t> ids,
                                absl::Span<float> weights);

  // Takes as many priorities as ids, and skips rows that are gone. Of equal ids the last counts.
  absl::Status Update(absl::Span<const int64_t> ids, absl::Span<const double> priorities);

 private:
  // Takes slots, each with its priority in place of the mass.
  void SetPriorities(std::vector<SumTree::Leaf> leaves) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The last of `priorities` belongs to the newest row.
  void SetNewest(absl::Span<const double> priorities) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The marks are the highest priority so far, then each row's.
  void ClearMarks() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<double> ExportMarks() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AreValidMarks(absl::Span<const double> marks, int64_t rows) const override;
  void ImportMarks(absl::Span<const double> marks) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const double alpha_;
  double highest_ ABSL_GUARDED_BY(mutex_) = 1;
  // Both by slot. Checkpoints hold priorities, not masses, so that they restore under any alpha.
  std::vector<double> priorities_ ABSL_GUARDED_BY(mutex_);
  SumTree masses_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_
