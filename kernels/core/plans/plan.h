// Which rows come at a position: a pure function of the epoch and the position, which knows nothing
// of files or tensors.

#ifndef KERNELS_CORE_PLANS_PLAN_H_
#define KERNELS_CORE_PLANS_PLAN_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/row_range.h"

namespace tf_databuf {

// One worker's share of one step.
struct Step {
  std::vector<int64_t> rows;
  std::vector<int64_t> seeds;                      // Two for each row, if they were asked for.
  std::vector<std::pair<int, int64_t>> padded_to;  // Columns, with their first dimensions.
  std::vector<RowRange> upcoming;                  // Rows that are worth loading now.

  // Keeps the memory.
  void Clear() {
    rows.clear();
    seeds.clear();
    padded_to.clear();
    upcoming.clear();
  }
};

// Writes the first dimension that a column has in each of `rows`. Thread-safe.
using ReadLengths =
    std::function<absl::Status(int column, absl::Span<const int64_t> rows, int64_t* lengths)>;

// A position is not negative, starts at 0 in each epoch, and means the same for any number of
// workers. Immutable, and so thread-safe.
class Plan {
 public:
  // Not thread-safe. Its plan must outlive it.
  class Epoch {
   public:
    virtual ~Epoch() = default;

    // Fills an empty `step` with the one at `*position`, which is before the end, and moves past
    // it.
    virtual absl::Status Next(int64_t* position, Step* step) = 0;
  };

  virtual ~Plan() = default;

  virtual std::unique_ptr<Epoch> Open(int64_t epoch, ReadLengths lengths) const = 0;

  // How many steps are left of an epoch. 0 at any position from its end on.
  virtual int64_t StepsFrom(int64_t position) const = 0;

  // Step i starts at i times this position.
  virtual int64_t positions_per_step() const = 0;

  // What decides the meaning of a position, in words. A checkpoint of another order is refused.
  virtual const std::string& order() const = 0;

  // How positions are grouped into elements and shared among workers, in words. A checkpoint may
  // differ in this only if no later stage can have saved elements in it.
  virtual std::string grouping() const = 0;

  // The size of a cache of the most recently used or named blocks in which no block is loaded
  // needlessly, if the plan knows of one.
  virtual int64_t CacheBytes() const { return 0; }
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_PLAN_H_
