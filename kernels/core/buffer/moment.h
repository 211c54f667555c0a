// The rows that a ring held at one moment, for a save that takes its time while the ring goes on.

#ifndef KERNELS_CORE_BUFFER_MOMENT_H_
#define KERNELS_CORE_BUFFER_MOMENT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/buffer/lanes.h"
#include "kernels/core/buffer/slots.h"

namespace tf_databuf {

// It shares the ring's slots, and copies a row only if the ring overwrites it before it is read.
// Each lane is read oldest first, and so stays ahead of a ring that is slower than the reader.
// The ring's lock guards it.
class Moment {
 public:
  Moment(RingLanes lanes, std::shared_ptr<const Slots> slots);

  // Of all rows, as they were.
  int64_t bytes() const { return bytes_; }

  // The ring calls this before it writes to a slot.
  void Rescue(int64_t slot);

  // Copies `run` to the records from `row` on, and gives it up with the lane's rows before it.
  absl::Status Read(const RowRun& run, OutputRecords to, int64_t row);

  // Whether `run`, which may be anything, has only rows that were held.
  bool Had(const RowRun& run) const { return lanes_.HoldsAll(run); }

 private:
  struct Copy {
    std::string record;
    std::vector<tensorflow::tstring> strings;
  };

  const RingLanes lanes_;
  const std::shared_ptr<const Slots> slots_;
  const int64_t bytes_;
  std::vector<int64_t> first_wanted_;          // By lane.
  std::unordered_map<int64_t, Copy> rescued_;  // By slot.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_MOMENT_H_
