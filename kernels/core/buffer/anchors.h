// The two ways to choose among the steps that have a given reach: uniformly, and by priority.

#ifndef KERNELS_CORE_BUFFER_ANCHORS_H_
#define KERNELS_CORE_BUFFER_ANCHORS_H_

#include <cstdint>
#include <list>
#include <vector>

#include "kernels/core/buffer/episodes.h"
#include "kernels/core/buffer/priorities.h"
#include "kernels/core/buffer/sum_tree.h"

namespace tf_databuf {

// The steps of `lanes` that have `reach`.
struct Anchors {
  bool Has(RingRow row) const { return episodes.IsAnchor(lanes, row, reach); }

  // Takes time in proportion to the rows held.
  int64_t Count() const;

  // Fills `rows` with the random stream `key`. Gives false if there is nothing to draw.
  bool DrawUniformly(uint64_t key, absl::Span<RingRow> rows) const;

  const RingLanes& lanes;
  const Episodes& episodes;
  Reach reach;
};

// For each of the latest few reaches, a tree in which only the anchors have a mass. A tree is a
// function of the rows and their priorities, so no draw depends on which are kept. Not thread-safe.
class AnchorMasses {
 public:
  static constexpr size_t kKeptReaches = 4;

  // Takes time in proportion to the steps added since the last call for this reach, or for a new
  // reach to the rows held.
  const SumTree& Of(const Anchors& anchors, const Priorities& priorities);

  // Is told of the held rows whose priorities have changed.
  void Reweigh(const RingLanes& lanes, const Episodes& episodes, const Priorities& priorities,
               absl::Span<const RingRow> rows);

 private:
  // What a lane was like when a tree was last brought up to date.
  struct Seen {
    int64_t next = 0;
    int64_t open_from = 0;
  };
  struct Tree {
    Reach reach;
    std::vector<Seen> seen;  // By lane.
    SumTree masses;          // By slot.
  };

  std::list<Tree> trees_;  // The latest first.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_ANCHORS_H_
