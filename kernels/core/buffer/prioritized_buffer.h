// Single rows, drawn by priority.

#ifndef KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_
#define KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_

#include <cstdint>
#include <utility>

#include "kernels/core/buffer/buffer.h"
#include "kernels/core/buffer/priorities.h"
#include "kernels/core/buffer/sum_tree.h"

namespace tf_databuf {

class PrioritizedBuffer : public Buffer {
 public:
  // The ring has one lane.
  PrioritizedBuffer(Ring ring, uint64_t seed, double alpha, RateLimit limit = {})
      : Buffer(std::move(ring), seed, limit), priorities_(alpha) {}

  // Gives the rows the highest priority so far.
  absl::Status Add(InputColumns columns, int64_t rows) override;

  // Adds as many rows as there are priorities.
  absl::Status AddWithPriorities(InputColumns columns, absl::Span<const double> priorities);

  absl::Status SampleByPriority(OutputColumns columns, const Drawn& drawn);

  absl::Status Update(absl::Span<const int64_t> ids, absl::Span<const double> priorities) override;

 private:
  // The last of `priorities` belongs to the newest row.
  void SetNewest(absl::Span<const double> priorities) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Both bring the masses up to date with the priorities.
  void WeighNewest(int64_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Weigh(absl::Span<const RingRow> rows) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void ClearMetadata() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExportMetadata(BufferState& state) const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasValidMetadata(const BufferState& state) const override;
  void ImportMetadata(const BufferState& state) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Priorities priorities_ ABSL_GUARDED_BY(mutex_);
  SumTree masses_ ABSL_GUARDED_BY(mutex_);  // By slot.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_PRIORITIZED_BUFFER_H_
