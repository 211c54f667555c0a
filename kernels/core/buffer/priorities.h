// Proportional prioritized replay (Schaul et al., 2016), for whatever a buffer draws.

#ifndef KERNELS_CORE_BUFFER_PRIORITIES_H_
#define KERNELS_CORE_BUFFER_PRIORITIES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/lanes.h"
#include "kernels/core/buffer/state.h"
#include "kernels/core/buffer/sum_tree.h"

namespace tf_databuf {

// The priority of each row of some lanes. A row's mass is priority^alpha, and zero for priority
// zero. Checkpoints hold priorities, not masses, so that they restore under any alpha.
// Not thread-safe.
class Priorities {
 public:
  // Below these, no sum of masses overflows.
  static constexpr double kMaxAlpha = 4;
  static constexpr double kMaxPriority = 1e60;

  static absl::Status Check(absl::Span<const double> priorities);
  static bool AreValidIn(const BufferState& state);

  explicit Priorities(double alpha) : alpha_(alpha) {}

  // What a row gets that comes without a priority: the highest so far, and at least 1.
  double highest() const { return highest_; }
  double MassIn(int64_t slot) const;

  // `priority` has been checked. It counts for the highest even if the row is gone.
  void Set(const RingLanes& lanes, RingRow row, double priority);

  // Takes as many priorities as ids, skips rows that are gone, and gives the others. Of equal ids
  // the last counts. Changes nothing if it fails.
  absl::StatusOr<std::vector<RingRow>> Update(const RingLanes& lanes, absl::Span<const int64_t> ids,
                                              absl::Span<const double> priorities);

  void Clear() { *this = Priorities(alpha_); }
  void Export(const RingLanes& lanes, BufferState& state) const;
  // Follows Clear. Where the state has no priorities, all are 1.
  void Import(const RingLanes& lanes, const BufferState& state);

 private:
  double alpha_;
  double highest_ = 1;
  std::vector<double> by_slot_;
};

// What a draw gives besides its rows. There are as many weights as ids.
struct Drawn {
  double beta;
  absl::Span<int64_t> ids;
  absl::Span<float> weights;

  absl::Status CheckBeta() const;
};

// Draws rows independently from the masses in their slots, whose total is positive, with the random
// stream `key`. A weight is (least mass / the row's mass)^beta.
std::vector<RingRow> DrawByMass(const RingLanes& lanes, const SumTree& masses, uint64_t key,
                                const Drawn& drawn);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_PRIORITIES_H_
