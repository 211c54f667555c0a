#include "kernels/core/buffer/moment.h"

#include <algorithm>
#include <utility>

namespace tf_databuf {

Moment::Moment(RingLanes lanes, std::shared_ptr<const Slots> slots)
    : lanes_(std::move(lanes)),
      slots_(std::move(slots)),
      bytes_(lanes_.size() *
                 (slots_->record_bytes() + sizeof(int64_t) * slots_->strings_per_row()) +
             slots_->string_bytes()) {
  for (const RingLane& lane : lanes_.all()) first_wanted_.push_back(lane.oldest());
}

void Moment::Rescue(int64_t slot) {
  const RingRow row = lanes_.RowInSlot(slot);
  if (!lanes_.Holds(row) || row.number < first_wanted_[row.lane]) return;
  const auto [entry, is_new] = rescued_.try_emplace(slot);
  if (!is_new) return;
  Copy& copy = entry->second;
  copy.record.resize(slots_->record_bytes());
  copy.strings.resize(slots_->strings_per_row());
  slots_->Export(slot, {copy.record.data(), copy.strings.data()}, 0);
}

absl::Status Moment::Read(const RowRun& run, OutputRecords to, int64_t row) {
  if (!Had(run) || run.first < first_wanted_[run.lane]) {
    return absl::InvalidArgumentError("a moment gives each of its rows once, oldest first.");
  }
  for (int64_t number = run.first; number < run.end; ++number, ++row) {
    const int64_t slot = lanes_.SlotOf({run.lane, number});
    if (const auto found = rescued_.extract(slot)) {
      Copy& copy = found.mapped();
      std::copy(copy.record.begin(), copy.record.end(), to.bytes + row * copy.record.size());
      std::move(copy.strings.begin(), copy.strings.end(), to.strings + row * copy.strings.size());
    } else {
      slots_->Export(slot, to, row);
    }
  }
  first_wanted_[run.lane] = run.end;
  return absl::OkStatus();
}

}  // namespace tf_databuf
