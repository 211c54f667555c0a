#include "kernels/core/snapshot/epoch_order.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "kernels/core/random.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

std::vector<std::vector<int64_t>> Steps(const ReadOptions& options, int64_t rows, int64_t bytes) {
  EpochOrder order(options, rows, bytes, 1);
  std::vector<std::vector<int64_t>> steps;
  std::vector<int64_t> step;
  for (int64_t position = 0; order.Next(&position, &step);) steps.push_back(step);
  return steps;
}

TEST(ShardsTakeEveryRowOnceInEquallyManySteps) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto random = [seed](int i, int bound) {
      return static_cast<int64_t>(Derive(seed, i) % bound);
    };
    const int64_t rows = random(0, 2000), bytes = rows * random(1, 50);
    ReadOptions options{1 + random(2, 40), false, random(3, 4) > 0, 7,
                        random(4, 2) * random(5, 9000)};
    options.num_shards = 1 + random(6, 5);
    std::vector<int> seen(rows);
    for (; options.shard_index < options.num_shards; ++options.shard_index) {
      const auto steps = Steps(options, rows, bytes);
      EXPECT_EQ(static_cast<int64_t>(steps.size()), options.StepsIn(rows));
      for (const auto& step : steps) {
        for (const int64_t row : step) ++seen.at(row);
      }
    }
    EXPECT(seen == std::vector<int>(rows, 1));
  }
}

TEST(AWorkerKeepsToItsShareOfAWindowsBlocksAndNamesThemBeforehand) {
  constexpr int64_t kRowBytes = kBlockBytes / 4, kBlocks = 240, kRows = 4 * kBlocks;
  for (const int64_t workers : {1, 2, 3, 8}) {
    const ReadOptions options{5, false, true, 0, 24 * kBlockBytes, workers - 1, workers};
    EpochOrder order(options, kRows, kRows * kRowBytes, 0);
    std::map<int64_t, int> named;  // Once as the next window's, and once as the current one's.
    std::set<int64_t> used;
    std::vector<int64_t> rows;
    for (int64_t position = 0; position < kRows;) {
      order.LookAhead(position, 0, [&](RowRange range) { EXPECT(++named[range.first / 4] <= 2); });
      order.Next(&position, &rows);
      for (const int64_t row : rows) EXPECT(named.count(*used.insert(row / 4).first) == 1);
    }
    EXPECT_EQ(static_cast<int64_t>(named.size()), kBlocks / workers);
  }
}

// The blocks that a worker loads in an epoch into a cache of the size that its order asks for.
// The first block lacks `short_by` rows, so that every span straddles two blocks.
int64_t Loads(const ReadOptions& options, int64_t blocks, int64_t block_rows, int64_t short_by) {
  const int64_t rows = blocks * block_rows;
  EpochOrder order(options, rows, blocks * kBlockBytes, 0);
  EXPECT(order.CacheBytes() <= 4 * options.window_bytes);
  std::vector<int64_t> oldest_first, step;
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
    if (static_cast<int64_t>(oldest_first.size()) * kBlockBytes > order.CacheBytes()) {
      oldest_first.erase(oldest_first.begin());
    }
  };
  for (int64_t position = 0; position < rows;) {
    order.LookAhead(position, 0, [&](RowRange span) {
      for (const int64_t row : {span.first, span.first + span.count - 1}) use(row);
    });
    order.Next(&position, &step);
    for (const int64_t row : step) use(row);
  }
  return loads;
}

TEST(AnyNumberOfWorkersLoadsEachSpanAtMostOnce) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto random = [seed](int i, int bound) {
      return static_cast<int64_t>(Derive(seed, i) % bound);
    };
    const int64_t blocks = 20 + random(0, 300), workers = 1 + random(1, 16);
    const ReadOptions options{
        1 + random(2, 3),   false,  true, random(3, 100), (8 + random(4, 60)) * kBlockBytes,
        random(5, workers), workers};
    EXPECT(Loads(options, blocks, 32, 0) <= blocks);
    EXPECT(Loads(options, blocks, 32, 11) <= 2 * blocks);
  }
}

TEST(RowsTooLargeForTwoWindowsToFitAreNotLoadedAhead) {
  for (const int64_t row_blocks : {1, 3}) {
    const ReadOptions options{1, false, true, 0, 8 * kBlockBytes};
    EpochOrder order(options, 100, 100 * row_blocks * kBlockBytes, 0);
    int named = 0;
    order.LookAhead(0, 0, [&](RowRange) { ++named; });
    EXPECT_EQ(named > 0, row_blocks == 1);
  }
}

TEST(TheLargestSnapshotIsShuffledInConstantMemory) {
  for (const int64_t window : {int64_t{0}, int64_t{1} << 30}) {
    EpochOrder order({256, false, true, 0, window}, kMaxRows, int64_t{1} << 60, 0);
    std::vector<int64_t> rows;
    int64_t position = kMaxRows - 300;
    EXPECT(order.Next(&position, &rows));
    EXPECT_EQ(std::set<int64_t>(rows.begin(), rows.end()).size(), 256u);
    for (const int64_t row : rows) EXPECT(row >= 0 && row < kMaxRows);
  }
}

}  // namespace
}  // namespace tf_databuf
