#include "kernels/core/buffer/ring.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {

Ring::Ring(std::vector<ColumnWidth> columns, int64_t length, int64_t num_lanes)
    : lanes_(num_lanes, length),
      slots_(std::make_shared<Slots>(std::move(columns), length * num_lanes)) {}

absl::Status Ring::Append(InputColumns columns, int64_t rows) {
  const int64_t kept = std::min(rows, lanes_.length());
  TDB_RETURN_IF_ERROR(slots_->Reserve(std::min(size() + kept, lanes_.length())));
  const Moments moments = LiveMoments();
  lanes_.Skip(0, rows - kept);
  for (int64_t row = rows - kept; row < rows; ++row) Push(0, columns, row, moments);
  return absl::OkStatus();
}

absl::Status Ring::AppendTo(absl::Span<const int64_t> lanes, InputColumns columns) {
  if (lanes_.longest() < lanes_.length()) {
    std::vector<int64_t> added(lanes_.count());
    int64_t longest = 0;
    for (int64_t lane : lanes) longest = std::max(longest, lanes_[lane].size + ++added[lane]);
    TDB_RETURN_IF_ERROR(slots_->Reserve(std::min(longest, lanes_.length()) * lanes_.count()));
  }
  const Moments moments = LiveMoments();
  for (size_t row = 0; row < lanes.size(); ++row) Push(lanes[row], columns, row, moments);
  return absl::OkStatus();
}

void Ring::Push(int64_t lane, InputColumns columns, int64_t row, const Moments& moments) {
  const int64_t slot = lanes_.Push(lane);
  for (const auto& moment : moments) moment->Rescue(slot);
  slots_->Store(slot, columns, row);
}

void Ring::Clear() {
  lanes_.Clear();
  slots_ = std::make_shared<Slots>(slots_->columns(), lanes_.length() * lanes_.count());
  moments_.clear();
}

std::shared_ptr<Moment> Ring::Freeze() {
  LiveMoments();
  auto moment = std::make_shared<Moment>(lanes_, slots_);
  moments_.push_back(moment);
  return moment;
}

Ring::Moments Ring::LiveMoments() {
  Moments live;
  for (const auto& weak : moments_) {
    if (auto moment = weak.lock()) live.push_back(std::move(moment));
  }
  if (live.size() < moments_.size()) moments_.assign(live.begin(), live.end());
  return live;
}

absl::StatusOr<Ring> Ring::Blank(absl::Span<const RingLane> saved) const {
  Ring ring(slots_->columns(), lanes_.length(), lanes_.count());
  ring.lanes_.Restore(saved);
  TDB_RETURN_IF_ERROR(ring.slots_->Reserve(ring.lanes_.slot_bound()));
  return ring;
}

bool Ring::Import(RingRow row, InputRecords from, int64_t position) {
  if (!lanes_.Holds(row)) return false;
  slots_->Import(lanes_.SlotOf(row), from, position);
  return true;
}

}  // namespace tf_databuf
