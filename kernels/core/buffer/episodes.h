// Where the episodes in a ring's lanes begin and end.

#ifndef KERNELS_CORE_BUFFER_EPISODES_H_
#define KERNELS_CORE_BUFFER_EPISODES_H_

#include <cstdint>
#include <vector>

#include "kernels/core/buffer/lanes.h"
#include "kernels/core/buffer/state.h"

namespace tf_databuf {

// What a draw needs around the step that it is named by, its anchor. Transitions and windows,
// padded or not, differ only in this.
struct Reach {
  // So many steps before the anchor are held, or else all back to the episode's first.
  int64_t behind = 0;
  // So many steps of its episode follow it, or `least_ahead` if the episode has ended.
  int64_t ahead = 0;
  int64_t least_ahead = 0;

  bool operator==(const Reach& other) const {
    return behind == other.behind && ahead == other.ahead && least_ahead == other.least_ahead;
  }
};

// Not thread-safe. Rows that are asked about are held.
class Episodes {
 public:
  // Where a step lies in its episode.
  struct Position {
    uint64_t steps_before : 62;  // Overwritten ones too.
    uint64_t is_last : 1;
    uint64_t is_terminal : 1;
  };

  // Each lane's next step starts an episode.
  explicit Episodes(const RingLanes& lanes);

  Position PositionOf(const RingLanes& lanes, RingRow row) const {
    return positions_[lanes.SlotOf(row)];
  }

  // The number of the first step of the episode that has not ended, or else of the next step.
  int64_t open_from(int64_t lane) const { return open_from_[lane]; }

  bool IsAnchor(const RingLanes& lanes, RingRow row, const Reach& reach) const;

  // How many steps of its episode follow an anchor, up to `most`, its reach ahead.
  int64_t StepsAfter(const RingLanes& lanes, RingRow anchor, int64_t most) const;

  // Is told of each new row in order, also of those that are already gone.
  void Add(const RingLanes& lanes, RingRow row, bool is_last, bool is_terminal);

  // Makes the lane's newest step a last one, if it is none, and not a terminal one.
  void Cut(const RingLanes& lanes, int64_t lane);

  std::vector<EpisodeEnd> Export(const RingLanes& lanes) const;
  // Passes over the ends of rows that are not held. Their ids are not negative.
  void Import(const RingLanes& lanes, absl::Span<const EpisodeEnd> ends);

 private:
  std::vector<Position> positions_;  // By slot.
  std::vector<int64_t> open_from_;   // By lane.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_EPISODES_H_
