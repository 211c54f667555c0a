#include "kernels/core/buffer/sum_tree.h"

#include <algorithm>
#include <limits>

#include "absl/base/casts.h"

namespace tf_databuf {

SumTree::SumTree() : levels_(1) { levels_[0].sums.resize(1); }

void SumTree::Set(std::vector<Leaf> leaves) {
  for (const auto [leaf, mass] : leaves) {
    if (leaf / kFanOut >= static_cast<int64_t>(levels_[0].sums.size())) Grow(leaf);
    levels_[0].sums[leaf / kFanOut].of[leaf % kFanOut] = mass;
  }
  // All leaves climb together, so that their cache misses overlap and neighbours merge.
  for (size_t level = 0; level + 1 < levels_.size(); ++level) {
    size_t parents = 0;
    for (const Leaf& node : leaves) {
      const int64_t group = node.number / kFanOut;
      if (parents > 0 && leaves[parents - 1].number == group) continue;
      UpdateParent(level, group);
      leaves[parents++].number = group;
    }
    leaves.resize(parents);
  }
}

double SumTree::Total() const { return SumOf(levels_.size() - 1, 0); }

double SumTree::Least() const { return LeastOf(levels_.size() - 1, 0); }

std::vector<int64_t> SumTree::Find(std::vector<double> points) const {
  std::vector<int64_t> nodes(points.size());
  // All points descend together, so that their cache misses overlap.
  for (size_t level = levels_.size(); level-- > 0;) {
    for (size_t i = 0; i < points.size(); ++i) {
      const double* masses = levels_[level].sums[nodes[i]].of;
      double starts[kFanOut] = {0};
      int chosen = 0;
      for (int child = 1; child < kFanOut; ++child) {
        starts[child] = starts[child - 1] + masses[child - 1];
        chosen += starts[child] <= points[i];
      }
      while (masses[chosen] == 0) --chosen;  // Rounding can put a point past the last mass.
      points[i] -= starts[chosen];
      nodes[i] = nodes[i] * kFanOut + chosen;
      if (level > 0) __builtin_prefetch(&levels_[level - 1].sums[nodes[i]]);
    }
  }
  return nodes;
}

double SumTree::SumOf(size_t level, int64_t group) const {
  const double* of = levels_[level].sums[group].of;
  return ((of[0] + of[4]) + (of[2] + of[6])) + ((of[1] + of[5]) + (of[3] + of[7]));
}

double SumTree::LeastOf(size_t level, int64_t group) const {
  const Level& nodes = levels_[level];
  // The bits of doubles that are not negative sort as the numbers do. Less one, zero sorts last.
  uint64_t least = std::numeric_limits<uint64_t>::max();
  for (double mass : (level == 0 ? nodes.sums : nodes.least)[group].of) {
    least = std::min(least, absl::bit_cast<uint64_t>(mass) - 1);
  }
  return absl::bit_cast<double>(least + 1);
}

void SumTree::UpdateParent(size_t level, int64_t group) {
  Level& parents = levels_[level + 1];
  parents.sums[group / kFanOut].of[group % kFanOut] = SumOf(level, group);
  parents.least[group / kFanOut].of[group % kFanOut] = LeastOf(level, group);
}

void SumTree::Grow(int64_t leaf) {
  int64_t group = leaf / kFanOut;
  levels_[0].sums.resize(group + 1);
  for (size_t level = 1; group > 0; ++level) {
    group /= kFanOut;
    const bool new_root = level == levels_.size();
    if (new_root) levels_.emplace_back();
    levels_[level].sums.resize(group + 1);
    levels_[level].least.resize(group + 1);
    if (new_root) UpdateParent(level - 1, 0);
  }
}

}  // namespace tf_databuf
