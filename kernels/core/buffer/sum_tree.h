// Draws leaves in proportion to their masses.

#ifndef KERNELS_CORE_BUFFER_SUM_TREE_H_
#define KERNELS_CORE_BUFFER_SUM_TREE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tf_databuf {

// A node is always computed anew from its children, never adjusted by a difference. So the tree is
// a pure function of its leaves, and no rounding error outlives the mass that caused it.
//
// It grows to the highest leaf set; other leaves have no mass. Not thread-safe.
class SumTree {
 public:
  struct Leaf {
    int64_t number;
    double mass;
  };

  SumTree();

  // The masses are finite and not negative. Where a leaf comes twice, the last counts.
  void Set(std::vector<Leaf> leaves);

  // `leaf` has been set.
  double mass(int64_t leaf) const { return levels_[0].sums[leaf / kFanOut].of[leaf % kFanOut]; }

  double Total() const;

  // The least mass above zero; zero if there is none.
  double Least() const;

  // With the masses laid end to end, the leaf under each of `points`, which are not negative.
  // It is never a leaf without mass, even for a point past the total. The total must be positive.
  std::vector<int64_t> Find(std::vector<double> points) const;

 private:
  static constexpr int kFanOut = 8;

  // The children of one node, in one cache line.
  struct alignas(64) Siblings {
    double of[kFanOut] = {};
  };

  struct Level {
    std::vector<Siblings> sums;
    std::vector<Siblings> least;  // Empty for the leaves, whose sums serve.
  };

  double SumOf(size_t level, int64_t group) const;
  double LeastOf(size_t level, int64_t group) const;
  void UpdateParent(size_t level, int64_t group);
  void Grow(int64_t leaf);

  std::vector<Level> levels_;  // Leaves first. The last has one group of siblings.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_SUM_TREE_H_
