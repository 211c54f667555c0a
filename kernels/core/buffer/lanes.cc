#include "kernels/core/buffer/lanes.h"

namespace tf_databuf {
namespace {

constexpr int64_t kMaxId = int64_t{1} << 61;

}  // namespace

bool RingLanes::HoldsAll(const RowRun& run) const {
  return run.lane >= 0 && run.lane < count() && lanes_[run.lane].oldest() <= run.first &&
         run.first <= run.end && run.end <= lanes_[run.lane].next;
}

RingRow RingLanes::RowAmongUneven(int64_t index) const {
  const auto rows_younger_than = [this](int64_t age) {
    int64_t rows = 0;
    for (const RingLane& lane : lanes_) rows += std::min(lane.size, age);
    return rows;
  };
  int64_t age = 0;
  for (int64_t too_high = longest_; too_high - age > 1;) {
    const int64_t middle = age + (too_high - age) / 2;
    (rows_younger_than(middle) <= index ? age : too_high) = middle;
  }
  index -= rows_younger_than(age);
  for (int64_t lane = 0;; ++lane) {
    if (lanes_[lane].size > age && index-- == 0) return {lane, lanes_[lane].oldest() + age};
  }
}

void RingLanes::Clear() {
  for (RingLane& lane : lanes_) lane = {0, lane.next, 0};
  size_ = longest_ = 0;
}

bool RingLanes::CanRestore(absl::Span<const RingLane> saved) const {
  return saved.size() == lanes_.size() &&
         std::all_of(saved.begin(), saved.end(), [this](const RingLane& lane) {
           return lane.size >= 0 && lane.size <= lane.next && lane.next <= kMaxId / count() &&
                  lane.oldest_place >= 0 && lane.oldest_place < std::max<int64_t>(lane.size, 1);
         });
}

void RingLanes::Restore(absl::Span<const RingLane> saved) {
  size_ = longest_ = 0;
  for (size_t i = 0; i < saved.size(); ++i) {
    const auto [size, next, oldest_place] = saved[i];
    lanes_[i] = {std::min(size, length_), next, size == length_ ? oldest_place : 0};
    size_ += lanes_[i].size;
    longest_ = std::max(longest_, lanes_[i].size);
  }
}

}  // namespace tf_databuf
