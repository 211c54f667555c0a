#include "kernels/core/buffer/sum_tree.h"

#include <algorithm>
#include <limits>

namespace tf_databuf {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

SumTree::SumTree() : levels_(1) { levels_[0].sums.resize(1); }

void SumTree::Set(int64_t leaf, double mass) {
  int64_t group = leaf / kFanOut;
  if (group >= static_cast<int64_t>(levels_[0].sums.size())) Grow(leaf);
  levels_[0].sums[group].of[leaf % kFanOut] = mass;
  for (size_t level = 0; level + 1 < levels_.size(); ++level, group /= kFanOut) {
    UpdateParent(level, group);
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
      // The last child with mass that starts at or before the point. The first starts at zero.
      double starts[kFanOut], start = 0;
      int chosen = 0;
      for (int child = 0; child < kFanOut; start += masses[child++]) {
        starts[child] = start;
        chosen = std::max(chosen, child * ((masses[child] > 0) & (start <= points[i])));
      }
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
  double least = kInfinity;
  for (double mass : (level == 0 ? nodes.sums : nodes.least)[group].of) {
    least = std::min(least, mass > 0 ? mass : kInfinity);
  }
  return least;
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
