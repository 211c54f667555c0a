#include "kernels/core/plans/row_order.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "kernels/core/random.h"
#include "kernels/core/snapshot/schema.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

std::vector<BatchRows> Steps(Ordering ordering, const Batching& batching, int64_t position = 0) {
  ordering.lookahead_bytes = 0;
  const auto plan = InBatches(RowOrder(ordering), batching, true);
  const auto epoch = plan->Open(0, nullptr);
  std::vector<BatchRows> steps;
  while (plan->StepsFrom(position) > 0) EXPECT_OK(epoch->Next(&position, &steps.emplace_back()));
  return steps;
}

TEST(ShardsTakeEveryRowOnceInEquallyManySteps) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto random = [seed](int i, int bound) {
      return static_cast<int64_t>(Derive(seed, i) % bound);
    };
    const int64_t rows = random(0, 2000), bytes = rows * random(1, 50);
    const Ordering ordering{"", rows, bytes, random(3, 4) > 0, 7, random(4, 2) * random(5, 9000)};
    Batching options{1 + random(2, 40), false, 0, 1 + random(6, 5)};
    std::vector<int> seen(rows);
    for (; options.shard_index < options.num_shards; ++options.shard_index) {
      const auto steps = Steps(ordering, options);
      EXPECT_EQ(static_cast<int64_t>(steps.size()), options.StepsIn(rows));
      for (const auto& step : steps) {
        for (const int64_t row : step.rows) ++seen.at(row);
      }
    }
    EXPECT(seen == std::vector<int>(rows, 1));
  }
}

TEST(AWorkerKeepsToItsShareOfAWindowsBlocksAndNamesThemBeforehand) {
  constexpr int64_t kRowBytes = kBlockBytes / 4, kBlocks = 240, kRows = 4 * kBlocks;
  for (const int64_t workers : {1, 2, 3, 8}) {
    const Ordering ordering{"", kRows, kRows * kRowBytes, true, 0, 24 * kBlockBytes};
    std::map<int64_t, int> named;  // Once as the next window's, and once as the current one's.
    for (const BatchRows& step : Steps(ordering, {5, false, workers - 1, workers})) {
      for (const RowRange& range : step.upcoming) EXPECT(++named[range.first / 4] <= 2);
      for (const int64_t row : step.rows) EXPECT(named.count(row / 4) == 1);
    }
    EXPECT_EQ(static_cast<int64_t>(named.size()), kBlocks / workers);
  }
}

// The blocks that a worker loads in an epoch into a cache of the size that its order asks for.
// The first block lacks `short_by` rows, so that every span straddles two blocks.
int64_t Loads(const Ordering& ordering, const Batching& batching, int64_t short_by) {
  const int64_t block_rows = ordering.rows / (ordering.bytes / kBlockBytes);
  const int64_t cache_bytes = RowOrder(ordering)->CacheBytes(batching);
  EXPECT(cache_bytes <= 4 * ordering.window_bytes);
  std::vector<int64_t> oldest_first;
  int64_t loads = 0;
  const auto use = [&](int64_t row) {
    const int64_t block = (row + short_by) / block_rows;
    const auto found = std::find(oldest_first.begin(), oldest_first.end(), block);
    if (found == oldest_first.end()) {
      ++loads;
    } else {
      oldest_first.erase(found);
    }
    oldest_first.push_back(block);
    if (static_cast<int64_t>(oldest_first.size()) * kBlockBytes > cache_bytes) {
      oldest_first.erase(oldest_first.begin());
    }
  };
  for (const BatchRows& step : Steps(ordering, batching)) {
    for (const RowRange& span : step.upcoming) {
      for (const int64_t row : {span.first, span.first + span.count - 1}) use(row);
    }
    for (const int64_t row : step.rows) use(row);
  }
  return loads;
}

TEST(AnyNumberOfWorkersLoadsEachSpanAtMostOnce) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto random = [seed](int i, int bound) {
      return static_cast<int64_t>(Derive(seed, i) % bound);
    };
    const int64_t blocks = 20 + random(0, 300), workers = 1 + random(1, 16);
    const Ordering ordering{"",   32 * blocks,    blocks * kBlockBytes,
                            true, random(3, 100), (8 + random(4, 60)) * kBlockBytes};
    const Batching batching{1 + random(2, 3), false, random(5, workers), workers};
    EXPECT(Loads(ordering, batching, 0) <= blocks);
    EXPECT(Loads(ordering, batching, 11) <= 2 * blocks);
  }
}

TEST(RowsTooLargeForTwoWindowsToFitAreNotLoadedAhead) {
  for (const int64_t row_blocks : {1, 3}) {
    const Ordering ordering{"", 100, 100 * row_blocks * kBlockBytes, true, 0, 8 * kBlockBytes};
    EXPECT_EQ(Steps(ordering, {})[0].upcoming.empty(), row_blocks > 1);
  }
}

TEST(TheLargestSnapshotIsShuffledInConstantMemory) {
  for (const int64_t window : {int64_t{0}, int64_t{1} << 30}) {
    const Ordering ordering{"", kMaxRows, int64_t{1} << 60, true, 0, window};
    const std::vector<int64_t> rows = Steps(ordering, {256}, kMaxRows - 300)[0].rows;
    EXPECT_EQ(std::set<int64_t>(rows.begin(), rows.end()).size(), 256u);
    for (const int64_t row : rows) EXPECT(row >= 0 && row < kMaxRows);
  }
}

}  // namespace
}  // namespace tf_databuf
