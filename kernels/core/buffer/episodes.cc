#include "kernels/core/buffer/episodes.h"

namespace tf_databuf {

Episodes::Episodes(const RingLanes& lanes) {
  for (const RingLane& lane : lanes.all()) open_from_.push_back(lane.next);
}

bool Episodes::IsAnchor(const RingLanes& lanes, RingRow row, const Reach& reach) const {
  const RingLane& lane = lanes[row.lane];
  const int64_t held_before = row.number - lane.oldest();
  if (held_before < reach.behind) {
    const int64_t steps_before = PositionOf(lanes, row).steps_before;
    if (held_before < steps_before) return false;
  }
  const int64_t ahead = row.number < open_from_[row.lane] ? reach.least_ahead : reach.ahead;
  return row.number + ahead < lane.next &&
         static_cast<int64_t>(PositionOf(lanes, row.Plus(ahead)).steps_before) >= ahead;
}

int64_t Episodes::StepsAfter(const RingLanes& lanes, RingRow anchor, int64_t most) const {
  int64_t steps = 0;
  while (steps < most && !PositionOf(lanes, anchor.Plus(steps)).is_last) ++steps;
  return steps;
}

void Episodes::Add(const RingLanes& lanes, RingRow row, bool is_last, bool is_terminal) {
  if (lanes.Holds(row)) {
    positions_.resize(lanes.slot_bound());
    Position& position = positions_[lanes.SlotOf(row)];
    position.steps_before = row.number - open_from_[row.lane];
    position.is_last = is_last;
    position.is_terminal = is_terminal;
  }
  if (is_last) open_from_[row.lane] = row.number + 1;
}

void Episodes::Cut(const RingLanes& lanes, int64_t lane) {
  if (open_from_[lane] == lanes[lane].next) return;
  Add(lanes, {lane, lanes[lane].next - 1}, /*is_last=*/true, /*is_terminal=*/false);
}

std::vector<EpisodeEnd> Episodes::Export(const RingLanes& lanes) const {
  std::vector<EpisodeEnd> ends;
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    const RingRow oldest{lane, lanes[lane].oldest()};
    if (oldest.number > 0 && lanes.Holds(oldest) && PositionOf(lanes, oldest).steps_before == 0) {
      ends.push_back({lanes.IdOf(oldest.Plus(-1)), false});
    }
  }
  for (size_t slot = 0; slot < positions_.size(); ++slot) {
    if (!positions_[slot].is_last) continue;
    ends.push_back({lanes.IdOf(lanes.RowInSlot(slot)), positions_[slot].is_terminal != 0});
  }
  return ends;
}

void Episodes::Import(const RingLanes& lanes, absl::Span<const EpisodeEnd> ends) {
  positions_.assign(lanes.slot_bound(), {});
  for (int64_t i = 0; i < lanes.count(); ++i) {
    // Of an episode whose start is gone, all that matters is that it is gone.
    const RingLane& lane = lanes[i];
    open_from_[i] = lane.oldest() - (lane.oldest() > 0 && lane.size > 0);
  }
  for (const EpisodeEnd& end : ends) {
    const RingRow row = lanes.RowWithId(end.id);
    if (row.number + 1 == lanes[row.lane].oldest()) open_from_[row.lane] = row.number + 1;
    if (lanes.Holds(row)) positions_[lanes.SlotOf(row)] = {0, true, end.is_terminal};
  }
  ForEachRow(lanes.all(), [&](RingRow row) {
    const Position position = PositionOf(lanes, row);
    Add(lanes, row, position.is_last, position.is_terminal);
  });
}

}  // namespace tf_databuf
