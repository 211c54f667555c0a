// The storage of every buffer: the newest rows of each lane, in memory that grows as they come.

#ifndef KERNELS_CORE_BUFFER_RING_H_
#define KERNELS_CORE_BUFFER_RING_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/lanes.h"
#include "kernels/core/buffer/moment.h"
#include "kernels/core/buffer/slots.h"

namespace tf_databuf {

// Not thread-safe. A call that fails, which it does only for want of memory, changes nothing.
class Ring {
 public:
  Ring(std::vector<ColumnWidth> columns, int64_t length, int64_t num_lanes = 1);
  Ring(Ring&&) = default;
  Ring& operator=(Ring&&) = default;

  const RingLanes& lanes() const { return lanes_; }
  const Slots& slots() const { return *slots_; }
  int64_t size() const { return lanes_.size(); }

  // For a ring of one lane.
  absl::Status Append(InputColumns columns, int64_t rows);

  // Appends each row to its lane, in order.
  absl::Status AppendTo(absl::Span<const int64_t> lanes, InputColumns columns);

  // Frees the rows, once no moment needs them.
  void Clear();

  // Copies no row.
  std::shared_ptr<Moment> Freeze();

  // A ring like this one that holds the newest rows that fit of `saved`, all blank until imported.
  // The lanes can restore `saved`.
  absl::StatusOr<Ring> Blank(absl::Span<const RingLane> saved) const;

  // Fills in `row` from the `position`th of some records, and tells whether the ring holds it.
  bool Import(RingRow row, InputRecords from, int64_t position);

 private:
  using Moments = std::vector<std::shared_ptr<Moment>>;

  Moments LiveMoments();
  void Push(int64_t lane, InputColumns columns, int64_t row, const Moments& moments);

  RingLanes lanes_;
  std::shared_ptr<Slots> slots_;
  std::vector<std::weak_ptr<Moment>> moments_;  // Of these slots.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_RING_H_
