// Which rows a buffer holds, and in which slots.
//
// A buffer has a lane for each environment, or else one, and keeps the newest `length` rows of
// each. A row is named in three ways:
//
// - By its lane and its number, which counts all rows that the lane ever got. An id packs both.
// - By its slot. The lanes' slots alternate, so lanes that keep step use the slots [0, size).
// - By its index: first come the oldest rows of all lanes, then the second oldest, and so on.

#ifndef KERNELS_CORE_BUFFER_LANES_H_
#define KERNELS_CORE_BUFFER_LANES_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/types/span.h"

namespace tf_databuf {

struct RingLane {
  int64_t size = 0;
  int64_t next = 0;          // The number that the next row gets.
  int64_t oldest_place = 0;  // Among the lane's slots. Zero until the lane is full.

  int64_t oldest() const { return next - size; }
};

struct RingRow {
  int64_t lane;
  int64_t number;

  RingRow Plus(int64_t steps) const { return {lane, number + steps}; }
};

// The rows of a lane with the numbers [first, end).
struct RowRun {
  int64_t lane;
  int64_t first;
  int64_t end;
};

// Calls `visit` with each row of `lanes`, in the order of their indices.
template <typename Visit>
void ForEachRow(absl::Span<const RingLane> lanes, Visit visit) {
  std::vector<int64_t> left(lanes.size());
  std::iota(left.begin(), left.end(), 0);
  for (int64_t age = 0; !left.empty(); ++age) {
    size_t kept = 0;
    for (int64_t lane : left) {
      if (age >= lanes[lane].size) continue;
      visit(RingRow{lane, lanes[lane].oldest() + age});
      left[kept++] = lane;
    }
    left.resize(kept);
  }
}

// Arithmetic alone. Not thread-safe.
class RingLanes {
 public:
  RingLanes(int64_t count, int64_t length) : length_(length), lanes_(count) {}

  int64_t count() const { return lanes_.size(); }
  int64_t length() const { return length_; }
  int64_t size() const { return size_; }
  int64_t longest() const { return longest_; }
  // No row's slot is as high.
  int64_t slot_bound() const { return longest_ * count(); }
  const RingLane& operator[](int64_t lane) const { return lanes_[lane]; }
  const std::vector<RingLane>& all() const { return lanes_; }

  bool Holds(RingRow row) const {
    return row.number >= lanes_[row.lane].oldest() && row.number < lanes_[row.lane].next;
  }
  // Whether `run`, which may be anything, has only rows that are held.
  bool HoldsAll(const RowRun& run) const;

  // `row` is held.
  int64_t SlotOf(RingRow row) const {
    const RingLane& lane = lanes_[row.lane];
    return Wrap(lane.oldest_place + row.number - lane.oldest()) * count() + row.lane;
  }
  // For a slot without a row, gives a row that is not held.
  RingRow RowInSlot(int64_t slot) const {
    const auto [lane, place] = RowWithId(slot);
    return {lane, lanes_[lane].oldest() + Wrap(place + length_ - lanes_[lane].oldest_place)};
  }

  int64_t IdOf(RingRow row) const { return row.number * count() + row.lane; }
  RingRow RowWithId(int64_t id) const {
    return count() == 1 ? RingRow{0, id} : RingRow{id % count(), id / count()};
  }

  // `index` is in [0, size).
  RingRow RowAt(int64_t index) const {
    if (size_ != slot_bound()) return RowAmongUneven(index);
    const auto [lane, age] = RowWithId(index);
    return {lane, lanes_[lane].oldest() + age};
  }

  // Counts a new row, which a full lane's oldest makes room for, and gives its slot.
  int64_t Push(int64_t lane);

  // Uses up numbers. The lane's next `length` rows follow before any other call.
  void Skip(int64_t lane, int64_t rows) { lanes_[lane].next += rows; }

  // The rows' numbers are not used again.
  void Clear();

  // Whether Restore can take `saved`, which may be anything.
  bool CanRestore(absl::Span<const RingLane> saved) const;

  // Takes the newest rows that fit. They get the slots that they had if the length is the same.
  void Restore(absl::Span<const RingLane> saved);

 private:
  int64_t Wrap(int64_t place) const { return place < length_ ? place : place - length_; }
  RingRow RowAmongUneven(int64_t index) const;

  int64_t length_;
  std::vector<RingLane> lanes_;
  int64_t size_ = 0;
  int64_t longest_ = 0;
};

inline int64_t RingLanes::Push(int64_t index) {
  RingLane& lane = lanes_[index];
  const int64_t place = lane.size < length_ ? lane.size : lane.oldest_place;
  if (lane.size < length_) {
    longest_ = std::max(longest_, ++lane.size);
    ++size_;
  } else {
    lane.oldest_place = Wrap(place + 1);
  }
  ++lane.next;
  return place * count() + index;
}

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_LANES_H_
