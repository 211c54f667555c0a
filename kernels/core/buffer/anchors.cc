#include "kernels/core/buffer/anchors.h"

#include <algorithm>
#include <utility>

#include "kernels/core/random.h"

namespace tf_databuf {

int64_t Anchors::Count() const {
  int64_t count = 0;
  ForEachRow(lanes.all(), [&](RingRow row) { count += Has(row); });
  return count;
}

// Guessing needs no index for each reach, and is quick unless anchors are rare. Once it has cost
// about as much as listing all anchors, the rest are drawn from that list. Both ways are uniform.
bool Anchors::DrawUniformly(uint64_t key, absl::Span<RingRow> rows) const {
  const int64_t candidates = (lanes.longest() - reach.least_ahead) * lanes.count();
  const int64_t most_guesses = std::min(candidates, lanes.size()) / 8;
  int64_t draws = 0;
  size_t found = 0;
  while (found < rows.size() && draws < most_guesses) {
    const auto [lane, age] = lanes.RowWithId(Below(Derive(key, draws++), candidates));
    const RingRow row{lane, lanes[lane].oldest() + age};
    if (lanes.Holds(row) && Has(row)) rows[found++] = row;
  }
  if (found == rows.size()) return true;

  std::vector<int64_t> ids;
  ForEachRow(lanes.all(), [&](RingRow row) {
    if (Has(row)) ids.push_back(lanes.IdOf(row));
  });
  if (ids.empty()) return false;
  for (; found < rows.size(); ++found) {
    rows[found] = lanes.RowWithId(ids[Below(Derive(key, draws++), ids.size())]);
  }
  return true;
}

const SumTree& AnchorMasses::Of(const Anchors& anchors, const Priorities& priorities) {
  const RingLanes& lanes = anchors.lanes;
  const Reach& reach = anchors.reach;
  const auto kept = std::find_if(trees_.begin(), trees_.end(),
                                 [&](const Tree& tree) { return tree.reach == reach; });
  if (kept != trees_.end()) {
    trees_.splice(trees_.begin(), trees_, kept);
  } else {
    if (trees_.size() == kKeptReaches) trees_.pop_back();
    trees_.push_front({reach, std::vector<Seen>(lanes.count())});
  }

  Tree& tree = trees_.front();
  std::vector<SumTree::Leaf> leaves;
  for (int64_t i = 0; i < lanes.count(); ++i) {
    const RingLane& lane = lanes[i];
    const Seen seen = std::exchange(tree.seen[i], {lane.next, anchors.episodes.open_from(i)});
    if (seen.next == lane.next && seen.open_from == anchors.episodes.open_from(i)) continue;

    const auto weigh = [&](int64_t first, int64_t end) {
      for (RingRow row{i, first}; row.number < end; ++row.number) {
        const int64_t slot = lanes.SlotOf(row);
        const bool is_anchor = anchors.Has(row);
        if (row.number < seen.next && is_anchor == (tree.masses.mass(slot) > 0)) continue;
        leaves.push_back({slot, is_anchor ? priorities.MassIn(slot) : 0});
      }
    };
    // The oldest steps may have lost what lay behind them, and the newest gained what lies ahead.
    const int64_t newest = std::max(lane.oldest(), seen.next - reach.ahead);
    weigh(lane.oldest(), std::min(lane.oldest() + reach.behind, newest));
    weigh(newest, lane.next);
  }
  tree.masses.Set(std::move(leaves));
  return tree.masses;
}

void AnchorMasses::Reweigh(const RingLanes& lanes, const Episodes& episodes,
                           const Priorities& priorities, absl::Span<const RingRow> rows) {
  for (Tree& tree : trees_) {
    std::vector<SumTree::Leaf> leaves(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const int64_t slot = lanes.SlotOf(rows[i]);
      const bool is_anchor = episodes.IsAnchor(lanes, rows[i], tree.reach);
      leaves[i] = {slot, is_anchor ? priorities.MassIn(slot) : 0};
    }
    tree.masses.Set(std::move(leaves));
  }
}

}  // namespace tf_databuf
