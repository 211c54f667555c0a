#include "kernels/core/plans/shares.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

#include "kernels/core/row_range.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {
namespace {

using Branch = std::tuple<int64_t, int, int64_t>;  // Its weight, its number, and how far behind.

// The lightest, or one nearly as light that is as far ahead as the other is `behind`. A branch that
// is far behind as a whole would keep the others waiting while it catches up.
std::set<Branch>::const_iterator PartnerFor(int64_t behind, const std::set<Branch>& lightest) {
  constexpr int kMostCandidates = 32;
  const auto left_over = [behind](const Branch& branch) {
    return std::abs(behind + std::get<2>(branch));
  };
  const int64_t limit = std::get<0>(*lightest.begin()) * 3 / 2;
  auto best = lightest.begin(), next = best;
  for (int i = 0; i < kMostCandidates && next != lightest.end() && std::get<0>(*next) <= limit;
       ++i, ++next) {
    if (left_over(*next) < left_over(*best)) best = next;
  }
  return best;
}

bool IsSchedule(const std::vector<Shares::Stage>& stages) {
  if (stages.empty() || stages[0].start != 0 || stages.back().start > kMaxRows) return false;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (i > 0 && stages[i].start <= stages[i - 1].start) return false;
    __int128_t sum = 0;
    for (const int64_t weight : stages[i].weights) {
      if (weight < 0) return false;
      sum += weight;
    }
    if (sum != Shares::kWhole || stages[i].weights.size() != stages[0].weights.size()) return false;
  }
  return stages.size() * stages[0].weights.size() <= Shares::kMaxWeights;
}

}  // namespace

int64_t Shares::Node::ToFirst(int64_t rows) const {
  return std::clamp<int64_t>((static_cast<__int128_t>(rows) * ratio + offset) >> 62, 0, rows);
}

Shares::Tree Shares::Grow(absl::Span<const int64_t> weights, absl::Span<const int64_t> behind) {
  // What the resting sources are behind cannot be made up for, and the others bear it evenly.
  int64_t sum = 0, active = 0;
  for (size_t source = 0; source < weights.size(); ++source) {
    if (weights[source] == 0) continue;
    sum += behind[source];
    ++active;
  }
  std::set<Branch> lightest;
  for (int source = 0; source < static_cast<int>(weights.size()); ++source) {
    if (weights[source] > 0)
      lightest.emplace(weights[source], ~source, behind[source] - sum / active);
  }
  Tree tree;
  while (lightest.size() > 1) {
    const auto [weight_b, b, behind_b] = lightest.extract(lightest.begin()).value();
    const auto [weight_a, a, behind_a] = lightest.extract(PartnerFor(behind_b, lightest)).value();
    const __int128_t ratio = (static_cast<__int128_t>(weight_a) << 62) / (weight_a + weight_b);
    const __int128_t owed =
        behind_a * (__int128_t{1} << 30) - ((behind_a + behind_b) * ratio >> 32);
    lightest.emplace(weight_a + weight_b, tree.nodes.size(), behind_a + behind_b);
    tree.nodes.push_back({{a, b}, static_cast<int64_t>(ratio), (int64_t{1} << 61) + owed});
  }
  tree.root = std::get<1>(*lightest.begin());
  return tree;
}

absl::StatusOr<Shares> Shares::Create(const std::vector<Stage>& stages) {
  if (!IsSchedule(stages)) return absl::InvalidArgumentError("A mixture has an invalid schedule.");
  const size_t sources = stages[0].weights.size();
  std::vector<__int128_t> due(sources);  // In units of 1 / kWhole.
  std::vector<int64_t> counts(sources), behind(sources);
  Shares shares;
  shares.starts_ = {std::numeric_limits<int64_t>::max()};
  for (size_t i = 0; i < stages.size(); ++i) {
    if (i > 0) counts = shares.CountsBefore(stages[i].start);
    for (size_t source = 0; i > 0 && source < sources; ++source) {
      due[source] += static_cast<__int128_t>(stages[i].start - stages[i - 1].start) *
                     stages[i - 1].weights[source];
      behind[source] = (due[source] - static_cast<__int128_t>(counts[source]) * kWhole) >> 24;
    }
    shares.starts_.insert(shares.starts_.end() - 1, stages[i].start);
    shares.trees_.push_back(Grow(stages[i].weights, behind));
    shares.trees_.back().counts = counts;
  }
  return shares;
}

int64_t Shares::StageOf(int64_t row) const { return FindPart(starts_, row); }

Shares::Draw Shares::At(int64_t row) const {
  const int64_t stage = StageOf(row);
  const Tree& tree = trees_[stage];
  int64_t before = row - starts_[stage];
  int branch = tree.root;
  while (branch >= 0) {
    const Node& node = tree.nodes[branch];
    const int64_t to_first = node.ToFirst(before);
    const bool is_second = node.ToFirst(before + 1) == to_first;
    before = is_second ? before - to_first : to_first;
    branch = node.children[is_second];
  }
  return {~branch, tree.counts[~branch] + before};
}

std::vector<int64_t> Shares::CountsBefore(int64_t row) const {
  const int64_t stage = StageOf(row);
  const Tree& tree = trees_[stage];
  std::vector<int64_t> counts = tree.counts, reaching(tree.nodes.size());
  const auto give = [&](int branch, int64_t rows) {
    (branch < 0 ? counts[~branch] : reaching[branch]) += rows;
  };
  give(tree.root, row - starts_[stage]);
  for (int number = tree.root; number >= 0; --number) {
    const Node& node = tree.nodes[number];
    const int64_t to_first = node.ToFirst(reaching[number]);
    give(node.children[0], to_first);
    give(node.children[1], reaching[number] - to_first);
  }
  return counts;
}

}  // namespace tf_databuf
