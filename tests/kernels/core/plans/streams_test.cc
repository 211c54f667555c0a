// The algorithms behind packing and mixtures, against simple models.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <vector>

#include "kernels/core/plans/best_fit.h"
#include "kernels/core/plans/shares.h"
#include "kernels/core/plans/windows.h"
#include "kernels/core/random.h"
#include "kernels/core/snapshot/schema.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

int32_t RowsOfPlainBestFit(std::vector<int32_t> lengths, int32_t capacity) {
  std::sort(lengths.rbegin(), lengths.rend());
  std::multiset<int32_t> rooms;
  for (const int32_t length : lengths) {
    const auto tightest = rooms.lower_bound(length);
    rooms.insert((tightest == rooms.end() ? capacity : rooms.extract(tightest).value()) - length);
  }
  return rooms.size();
}

TEST(EveryFitHasAsManyRowsAsPlainBestFitAndOverfillsNone) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const int32_t capacities[] = {1, 63, 64, 2048, 4095, 4096, 20000};
    const int32_t capacity = capacities[seed % 7], longest = 1 + Below(Derive(seed, 0), capacity);
    std::vector<int32_t> lengths(Derive(seed, 1) % 300);
    for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = 1 + Below(Derive(~seed, i), longest);
    for (const Fit& fit : {BestFit(lengths, capacity), VariedFit(lengths, capacity, seed)}) {
      EXPECT_EQ(fit.rows, RowsOfPlainBestFit(lengths, capacity));
      std::vector<int32_t> used(fit.rows);
      for (size_t i = 0; i < lengths.size(); ++i) used.at(fit.row_of[i]) += lengths[i];
      for (const int32_t tokens : used) EXPECT(tokens > 0 && tokens <= capacity);
    }
  }
}

TEST(WindowsHaveEachRowOnceAndKeepToTheirSize) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const int64_t rows = Derive(seed, 0) % 3000, window = seed % 2 * (Derive(seed, 1) % 9000 + 100);
    const Ordering ordering{"", rows, 10 * rows, seed % 3 > 0, 1, window};
    const Windows windows(ordering, 256);
    std::vector<int> seen(rows);
    for (int64_t i = 0; i < windows.size(); ++i) {
      const std::vector<int64_t> own = windows.RowsOf(i);
      EXPECT(static_cast<int64_t>(own.size()) <= (ordering.is_windowed() ? window / 10 + 16 : 256));
      for (const int64_t row : own) ++seen.at(row);
    }
    EXPECT(seen == std::vector<int>(rows, 1));
  }
}

TEST(AWindowOfTinyRowsIsCutToWhatMemoryHolds) {
  for (const int64_t window_rows : {Windows::kMaxRowsOfWindow / 2, 4 * Windows::kMaxRowsOfWindow}) {
    const Windows windows({"", 1 << 30, int64_t{4} << 30, true, 0, 4 * window_rows}, 256);
    EXPECT_EQ((1 << 30) / windows.size(), std::min(window_rows, Windows::kMaxRowsOfWindow));
  }
}

std::vector<int64_t> RandomWeights(int sources, uint64_t seed) {
  std::vector<int64_t> ends = {0, Shares::kWhole};
  for (int i = 1; i < sources; ++i)
    ends.push_back(Derive(seed, i) >> (8 + Derive(~seed, i) % (1 + seed % 30)));
  std::sort(ends.begin(), ends.end());
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return {ends.begin() + 1, ends.end()};
}

TEST(SharesHoldToTheLastRow) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const std::vector<int64_t> weights = RandomWeights(1 + seed, seed);
    const Shares shares = VALUE_OF(Shares::Create({{0, weights}}));
    const int64_t first = (kMaxRows - 50) >> seed % 49;
    std::vector<int64_t> counts = shares.CountsBefore(first);
    for (int64_t row = first; row < first + 50; ++row) {
      const Shares::Draw draw = shares.At(row);
      EXPECT_EQ(draw.number, counts.at(draw.source)++);
      for (size_t i = 0; i < counts.size(); ++i) {
        const __int128_t error = static_cast<__int128_t>(row + 1) * weights[i] -
                                 static_cast<__int128_t>(counts[i]) * Shares::kWhole;
        EXPECT(std::abs(static_cast<double>(error)) < 1.7 * Shares::kWhole);
      }
    }
  }
}

TEST(ASourcesRowsGoOnFromStageToStage) {
  std::vector<Shares::Stage> stages;
  for (int i = 0; i < 100; ++i) stages.push_back({i * i, RandomWeights(40, i)});
  const Shares shares = VALUE_OF(Shares::Create(stages));
  std::vector<int64_t> counts(40);
  for (int64_t row = 0; row < 11000; ++row) {
    const Shares::Draw draw = shares.At(row);
    EXPECT_EQ(draw.number, counts.at(draw.source)++);
  }
  EXPECT_CODE(Shares::Create({{0, {Shares::kWhole, 1}}}), kInvalidArgument);
  EXPECT_CODE(Shares::Create({stages[0], stages[2], stages[1]}), kInvalidArgument);
}

}  // namespace
}  // namespace tf_databuf
