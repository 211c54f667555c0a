#include "kernels/core/permutation.h"

#include <cmath>
#include <vector>

#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

// Whether equally likely cells hold `counts`, within five standard deviations of chi-square.
bool LooksUniform(const std::vector<int>& counts) {
  double total = 0, statistic = 0;
  for (int count : counts) total += count;
  const double expected = total / counts.size();
  for (int count : counts) statistic += (count - expected) * (count - expected) / expected;
  const double freedom = counts.size() - 1;
  return std::abs(statistic - freedom) < 5 * std::sqrt(2 * freedom);
}

TEST(EveryRowComesOnce) {
  for (int64_t size : {0, 1, 2, 3, 255, 256, 257, 511, 512, 513, 4097, 100003}) {
    const Permutation permutation(size, 7, 3);
    std::vector<bool> seen(size);
    for (int64_t position = 0; position < size; ++position) {
      EXPECT(!seen.at(permutation(position)));
      seen[permutation(position)] = true;
    }
  }
}

TEST(NeighboursAreIndependentAndUniform) {
  for (int size : {5, 257, 300}) {
    std::vector<int> pairs(size * (size - 1));
    for (size_t epoch = 0; epoch < 8 * pairs.size() + 2000; ++epoch) {
      const Permutation permutation(size, 0, epoch);
      const int64_t first = permutation(0), second = permutation(1);
      ++pairs[first * (size - 1) + second - (second > first)];
    }
    EXPECT(LooksUniform(pairs));
  }
}

TEST(StepsBetweenNeighboursAreUniformWithinOneEpoch) {
  constexpr int64_t kSize = 1000000;
  const Permutation permutation(kSize, 1, 0);
  std::vector<int> steps(1000);
  for (int64_t i = 1; i < kSize; ++i) ++steps[(permutation(i) - permutation(i - 1) + kSize) % 1000];
  EXPECT(LooksUniform(steps));
}

TEST(ManyPositionsAtOnceGiveWhatEachGives) {
  for (const int64_t size : {256, 257, 1000, 100003}) {
    const Permutation permutation(size, 3, 4);
    for (const int64_t count : {int64_t{15}, int64_t{16}, int64_t{17}, size - 5}) {
      std::vector<int64_t> values(count);
      permutation.Fill(5, absl::MakeSpan(values));
      for (int64_t i = 0; i < count; ++i) EXPECT_EQ(values[i], permutation(5 + i));
    }
  }
}

TEST(TheLargestSizeStaysInRange) {
  const Permutation permutation(Permutation::kMaxSize, 1, 2);
  const int64_t row = permutation(Permutation::kMaxSize - 1);
  EXPECT(row >= 0 && row < Permutation::kMaxSize);
}

}  // namespace
}  // namespace tf_databuf
