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

// Consecutive tokens of a document, in a packed row.
struct Fragment {
  int64_t row;     // The document's.
  int64_t length;  // Of all of the document, as it is stored.
  int64_t first;   // The first token that is taken, and how many are.
  int32_t count;
  int32_t place;  // Of the first in the packed row.
  int64_t item;   // The packed row's number in its step.
  bool has_eos;   // Whether the token that ends a document follows these.
};

// One worker's share of one step. Its items are packed rows, which have at least one fragment, and
// whole rows, which fill the other places in their order.
struct BatchRows {
  int64_t size() const { return rows.size() + num_packed; }

  // Keeps the memory.
  void Clear() {
    rows.clear();
    num_packed = 0;
    fragments.clear();
    seeds.clear();
    sources.clear();
    padded_to.clear();
    upcoming.clear();
  }

  std::vector<int64_t> rows;
  int64_t num_packed = 0;
  std::vector<Fragment> fragments;                 // By item, and then by place.
  std::vector<int64_t> seeds;                      // Two for each item, if they were asked for.
  std::vector<int32_t> sources;                    // One for each item of a mixture.
  std::vector<std::pair<int, int64_t>> padded_to;  // Columns, with their first dimensions.
  std::vector<RowRange> upcoming;                  // Rows that are worth loading now.
};

// Writes the first dimension that a column has in each of `rows`. Thread-safe.
using ReadLengths =
    std::function<absl::Status(int column, absl::Span<const int64_t> rows, int64_t* lengths)>;

// The same for a source that starts at row `first` of the one that `lengths` reads.
inline ReadLengths From(int64_t first, ReadLengths lengths) {
  return [first, lengths](int column, absl::Span<const int64_t> rows, int64_t* out) {
    std::vector<int64_t> moved(rows.begin(), rows.end());
    for (int64_t& row : moved) row += first;
    return lengths(column, moved, out);
  };
}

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
    virtual absl::Status Next(int64_t* position, BatchRows* step) = 0;
  };

  virtual ~Plan() = default;

  virtual std::unique_ptr<Epoch> Open(int64_t epoch, ReadLengths lengths) const = 0;

  // How many steps are left of an epoch. 0 at any position from its end on.
  virtual int64_t StepsFrom(int64_t position) const = 0;

  // The position that many steps on, or fewer at the end. Only Next() need get an epoch's last step
  // right.
  virtual int64_t Advance(int64_t position, int64_t steps) const = 0;

  // What decides the items before `position`, in words. A checkpoint that differs is refused.
  virtual const std::string& Describe(int64_t position) const = 0;

  // What would make such a checkpoint fit, as a sentence, if anything might.
  virtual std::string Remedy(int64_t position) const { return ""; }

  // How positions are grouped into elements and shared among workers, in words. A checkpoint may
  // differ in this only if no later stage can have saved elements in it.
  virtual std::string grouping() const = 0;

  // The size of a cache of the most recently used or named blocks in which no block is loaded
  // needlessly, if the plan knows of one.
  virtual int64_t CacheBytes() const { return 0; }
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_PLAN_H_
