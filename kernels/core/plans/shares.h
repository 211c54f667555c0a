// Which source of a mixture gives each row, so that each keeps to its share. It decides released
// orders.
//
// The sources are the leaves of a Huffman tree. Each node divides the rows that reach it between
// its children in their ratio, rounded, so it errs by at most half a row. A leaf inherits its part
// of each ancestor's error, and ancestors' weights grow at least as the Fibonacci numbers do: that
// is under 1.7 rows in all. Each stage of a schedule has a tree of its own, which first makes up
// for what the stages before have left, and so pairs sources that are behind with ones ahead.

#ifndef KERNELS_CORE_PLANS_SHARES_H_
#define KERNELS_CORE_PLANS_SHARES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tf_databuf {

// Finds any row in time that follows the entropy of the weights. Immutable, and so thread-safe.
class Shares {
 public:
  static constexpr int64_t kWhole = int64_t{1} << 56;
  static constexpr int64_t kMaxWeights = 1 << 22;  // Stages times sources.

  struct Stage {
    int64_t start = 0;             // Its first row.
    std::vector<int64_t> weights;  // By source. They add up to kWhole.
  };

  struct Draw {
    int source;
    int64_t number;  // How many rows that source has given before.
  };

  // Ties go by the sources' numbers. One whose weight has been 0 so far changes nothing.
  static absl::StatusOr<Shares> Create(const std::vector<Stage>& stages);

  // These take rows from 0 to 2^48.
  Draw At(int64_t row) const;
  std::vector<int64_t> CountsBefore(int64_t row) const;
  int64_t StageOf(int64_t row) const;

 private:
  struct Node {
    int children[2];  // A leaf is ~source.
    int64_t ratio;    // The first child's share, in units of 2^-62, like the next.
    __int128_t offset;

    // How many of the first `rows` rows that reach it go to its first child.
    int64_t ToFirst(int64_t rows) const;
  };

  struct Tree {
    std::vector<Node> nodes;  // Children come before their parents.
    int root;
    std::vector<int64_t> counts;  // By source, before the stage.
  };

  Shares() = default;

  // `behind` is by source, in units of 2^-32 rows.
  static Tree Grow(absl::Span<const int64_t> weights, absl::Span<const int64_t> behind);

  std::vector<int64_t> starts_;  // By stage, and last one that no row reaches.
  std::vector<Tree> trees_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_SHARES_H_
