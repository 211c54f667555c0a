// Picks, against lists of rows.

#include "kernels/core/rows/pick.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/core/random.h"
#include "kernels/core/snapshot/schema.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

std::vector<int64_t> Applied(const Pick& pick, int64_t first, int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  std::vector<int64_t> one_by_one = rows;
  pick.Apply(absl::MakeSpan(rows));
  for (int64_t& row : one_by_one) pick.Apply({&row, 1});
  EXPECT(rows == one_by_one);
  return rows;
}

TEST(AMaskGivesItsSetBits) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::vector<uint64_t> words(seed % 40);
    std::vector<int64_t> expected;
    for (size_t i = 0; i < words.size(); ++i) {
      const uint64_t a = Derive(seed, 2 * i), b = Derive(seed, 2 * i + 1);
      const uint64_t choices[] = {0, ~uint64_t{0}, a, a & b & Mix(b), uint64_t{1} << a % 64};
      words[i] = choices[b % 5];
      for (int bit = 0; bit < 64; ++bit) {
        if (words[i] >> bit & 1) expected.push_back(64 * i + bit);
      }
    }
    const auto pick = PickMask(words, nullptr);
    EXPECT(Applied(*pick, 0, pick->size()) == expected);
  }
}

TEST(ASampleAndItsRestAscendAndHaveEachRowOnce) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const int64_t total = Derive(seed, 0) % 400;
    const int64_t count = seed % 4 == 0 ? total / 2 : Derive(seed, 1) % (total + 1);
    std::vector<int> seen(total);
    for (const bool the_rest : {false, true}) {
      const auto pick = VALUE_OF(PickSample(total, count, seed, the_rest));
      const std::vector<int64_t> rows = Applied(*pick, 0, pick->size());
      EXPECT(std::is_sorted(rows.begin(), rows.end()));
      for (const int64_t row : rows) ++seen.at(row);
    }
    EXPECT(seen == std::vector<int>(total, 1));
  }
}

TEST(TheLargestSampleEndsWhereItsSourceDoes) {
  std::vector<int> seen(128);
  for (const bool the_rest : {false, true}) {
    const auto pick = VALUE_OF(PickSample(kMaxRows, kMaxRows / 3, 1, the_rest));
    for (const int64_t row : Applied(*pick, pick->size() - 128, 128)) {
      if (row >= kMaxRows - 128) ++seen.at(kMaxRows - 1 - row);
    }
  }
  EXPECT(seen == std::vector<int>(128, 1));
}

TEST(PicksOutOfBoundsAreRefused) {
  EXPECT_CODE(PickRange(5, -2, 4), kInvalidArgument);
  EXPECT_CODE(PickRange(0, kMaxRows, kMaxRows), kInvalidArgument);
  EXPECT_CODE(PickSample(5, 6, 0, false), kInvalidArgument);
}

}  // namespace
}  // namespace tf_databuf
