#include "kernels/core/buffer/sum_tree.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/core/random.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

TEST(AgreesWithAListWhileItGrows) {
  SumTree tree;
  std::vector<double> masses(700);
  for (int step = 0; step < 1400; ++step) {
    const int64_t leaf = Below(Derive(1, step), step / 2 + 1);
    masses[leaf] = step == 0 ? 9 : Below(Derive(2, step), 6);
    tree.Set({{leaf, masses[leaf]}});
    if (step % 20 != 0) continue;

    double total = 0, least = INFINITY;
    std::vector<double> points;
    std::vector<int64_t> expected;
    for (size_t i = 0; i < masses.size(); total += masses[i++]) {
      if (masses[i] == 0) continue;
      least = std::min(least, masses[i]);
      points.insert(points.end(), {total, total + masses[i] - 0.5});
      expected.insert(expected.end(), 2, i);
    }
    EXPECT_EQ(tree.Total(), total);
    EXPECT_EQ(tree.Least(), least);
    EXPECT(tree.Find(points) == expected);
  }
}

TEST(NoPointFindsALeafWithoutMass) {
  SumTree tree;
  tree.Set({{3, 0.1}, {4, 7}, {5000, 0}, {600, 0.2}, {4, 0}});
  EXPECT_EQ(tree.Total(), 0.1 + 0.2);
  EXPECT_EQ(tree.Least(), 0.1);
  EXPECT(tree.Find({0, tree.Total(), 1e9}) == std::vector<int64_t>{3, 600, 600});
}

TEST(AHugeMassLeavesNoTrace) {
  SumTree tree;
  tree.Set({{100, 1e-30}});
  tree.Set({{7, 1e30}});
  tree.Set({{7, 0}});
  EXPECT_EQ(tree.Total(), 1e-30);
}

}  // namespace
}  // namespace tf_databuf
