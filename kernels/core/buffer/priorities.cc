#include "kernels/core/buffer/priorities.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Scales 64 random bits to [0, 1).
double Fraction(uint64_t bits) { return (bits >> 11) * 0x1p-53; }

absl::Status CheckIds(const RingLanes& lanes, absl::Span<const int64_t> ids) {
  for (int64_t id : ids) {
    if (id >= 0) {
      const RingRow row = lanes.RowWithId(id);
      if (row.number < lanes[row.lane].next) continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "\"ids\" has ", id, ", but ",
        lanes.count() == 1 ? absl::StrCat("the ids given out so far are [0, ", lanes[0].next, ").")
                           : "no step has had that id."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Priorities::Check(absl::Span<const double> priorities) {
  for (size_t i = 0; i < priorities.size(); ++i) {
    if (!(priorities[i] >= 0 && priorities[i] <= kMaxPriority)) {
      return absl::InvalidArgumentError(
          absl::StrCat("\"priorities\" has ", priorities[i], " at position ", i,
                       ", but a priority must be a number from 0 to ", kMaxPriority, "."));
    }
  }
  return absl::OkStatus();
}

bool Priorities::AreValidIn(const BufferState& state) {
  return static_cast<int64_t>(state.priorities.size()) == 1 + state.rows() &&
         Check(state.priorities).ok();
}

double Priorities::MassIn(int64_t slot) const {
  if (by_slot_[slot] == 0) return 0;
  return std::max(std::pow(by_slot_[slot], alpha_), std::numeric_limits<double>::min());
}

void Priorities::Set(const RingLanes& lanes, RingRow row, double priority) {
  highest_ = std::max(highest_, priority);
  if (!lanes.Holds(row)) return;
  by_slot_.resize(lanes.slot_bound());
  by_slot_[lanes.SlotOf(row)] = priority;
}

absl::StatusOr<std::vector<RingRow>> Priorities::Update(const RingLanes& lanes,
                                                        absl::Span<const int64_t> ids,
                                                        absl::Span<const double> priorities) {
  TDB_RETURN_IF_ERROR(Check(priorities));
  TDB_RETURN_IF_ERROR(CheckIds(lanes, ids));
  std::vector<RingRow> held;
  held.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const RingRow row = lanes.RowWithId(ids[i]);
    if (!lanes.Holds(row)) continue;
    Set(lanes, row, priorities[i]);
    held.push_back(row);
  }
  return held;
}

void Priorities::Export(const RingLanes& lanes, BufferState& state) const {
  state.priorities.reserve(1 + lanes.size());
  state.priorities.push_back(highest_);
  ForEachRow(lanes.all(),
             [&](RingRow row) { state.priorities.push_back(by_slot_[lanes.SlotOf(row)]); });
}

void Priorities::Import(const RingLanes& lanes, const BufferState& state) {
  if (state.priorities.empty()) return by_slot_.assign(lanes.slot_bound(), highest_);
  auto saved = state.priorities.begin();
  highest_ = *saved;
  ForEachRow(state.lanes, [&](RingRow row) { Set(lanes, row, *++saved); });
}

absl::Status Drawn::CheckBeta() const {
  if (beta >= 0 && std::isfinite(beta)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("\"beta\" is ", beta, ", but must be finite and not negative."));
}

std::vector<RingRow> DrawByMass(const RingLanes& lanes, const SumTree& masses, uint64_t key,
                                const Drawn& drawn) {
  const double total = masses.Total(), least = masses.Least();
  std::vector<double> points(drawn.ids.size());
  for (size_t i = 0; i < points.size(); ++i) points[i] = Fraction(Derive(key, i)) * total;

  const std::vector<int64_t> slots = masses.Find(std::move(points));
  std::vector<RingRow> rows(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    rows[i] = lanes.RowInSlot(slots[i]);
    drawn.ids[i] = lanes.IdOf(rows[i]);
    drawn.weights[i] = std::pow(least / masses.mass(slots[i]), drawn.beta);
  }
  return rows;
}

}  // namespace tf_databuf
