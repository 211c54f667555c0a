#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/core/buckets/plan.h"
#include "kernels/core/random.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using Rows = std::vector<int64_t>;
using Columns = std::vector<std::vector<int64_t>>;

struct Buckets {
  Ordering ordering;
  BucketOptions options;
  ReadLengths lengths;
  std::shared_ptr<const BucketSizes> sizes;

  const BucketSizes* operator->() const { return sizes.get(); }
};

// A row counts as one byte towards `window`.
absl::StatusOr<Buckets> Bucket(const Columns& columns, int64_t batch_tokens,
                               std::vector<int64_t> boundaries = {}, bool drop_long = false,
                               int64_t window = 0) {
  const int64_t rows = columns[0].size();
  Buckets buckets{
      {"", rows, rows, true, 7, window},
      {std::vector<int>(columns.size()), batch_tokens, std::move(boundaries), drop_long}};
  std::iota(buckets.options.columns.begin(), buckets.options.columns.end(), 0);
  buckets.lengths = [columns](int column, absl::Span<const int64_t> rows, int64_t* lengths) {
    for (const int64_t row : rows) *lengths++ = columns[column][row];
    return absl::OkStatus();
  };
  InlineExecutor executor;
  TDB_ASSIGN_OR_RETURN(BucketSizes sizes, BucketSizes::Measure(buckets.ordering, buckets.options,
                                                               buckets.lengths, executor));
  buckets.sizes = std::make_shared<BucketSizes>(std::move(sizes));
  return buckets;
}

std::shared_ptr<const Plan> PlanOf(const Buckets& buckets, int64_t shard = 0, int64_t shards = 1) {
  return InBuckets(buckets.ordering, buckets.options, buckets.sizes, {1, false, shard, shards});
}

Columns RandomLengths(int num_columns, int64_t rows, int64_t longest, uint64_t seed) {
  Columns columns(num_columns, std::vector<int64_t>(rows));
  for (int c = 0; c < num_columns; ++c) {
    for (int64_t row = 0; row < rows; ++row) {
      columns[c][row] = Below(Derive(Derive(seed, c), row), longest + 1);
    }
  }
  return columns;
}

// Runs all workers from `position`, which it advances, to the epoch's end or for `steps`.
std::vector<BatchRows> Run(const Buckets& plan, int64_t epoch, int64_t shards, int64_t& position,
                           int64_t steps = -1) {
  std::vector<BatchRows> batches;
  for (; PlanOf(plan)->StepsFrom(position) > 0 && steps != 0; --steps) {
    std::set<int64_t> ends;
    for (int64_t shard = 0; shard < shards; ++shard) {
      int64_t own = position;
      EXPECT_OK(PlanOf(plan, shard, shards)
                    ->Open(epoch, plan.lengths)
                    ->Next(&own, &batches.emplace_back()));
      ends.insert(own);
    }
    EXPECT(ends.size() == 1 && *ends.begin() > position);
    position = *ends.begin();
  }
  return batches;
}

std::vector<BatchRows> WholeEpoch(const Buckets& plan, int64_t epoch = 0, int64_t shards = 1) {
  int64_t position = 0;
  return Run(plan, epoch, shards, position);
}

Rows Joined(const std::vector<BatchRows>& batches, Rows rows = {}) {
  for (const auto& batch : batches) rows.insert(rows.end(), batch.rows.begin(), batch.rows.end());
  return rows;
}

void ExpectEachOnce(Rows rows, int64_t count) {
  Rows all(count);
  std::iota(all.begin(), all.end(), 0);
  std::sort(rows.begin(), rows.end());
  EXPECT(rows == all);
}

int64_t PaddedTokens(const Columns& columns, const Rows& rows) {
  int64_t tokens = 0;
  for (const auto& lengths : columns) {
    int64_t longest = 0;
    for (int64_t row : rows) longest = std::max(longest, lengths[row]);
    tokens += longest * rows.size();
  }
  return tokens;
}

TEST(EveryRowComesOnceWithinTheBudgetAndWorkersKeepStep) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const int num_columns = 1 + seed % kMaxLengthColumns;
    const int64_t rows = Below(Derive(seed, 100), 300);
    const int64_t longest = 1 + Below(Derive(seed, 101), seed % 2 ? 20 : 5000);
    const int64_t budget = num_columns * longest * (1 + Below(Derive(seed, 102), 8));
    const int64_t shards = 1 + Below(Derive(seed, 103), 9);
    const Columns columns = RandomLengths(num_columns, rows, longest, seed);
    const Buckets plan = VALUE_OF(Bucket(columns, budget, {}, false, seed % 3 * 30));
    const auto batches = WholeEpoch(plan, seed, shards);
    EXPECT_EQ(static_cast<int64_t>(batches.size()), PlanOf(plan, 0, shards)->StepsFrom(0) * shards);
    for (const auto& batch : batches) EXPECT(PaddedTokens(columns, batch.rows) <= budget);
    ExpectEachOnce(Joined(batches), rows);
  }
}

TEST(WorkersMayChangeAtEveryStep) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Buckets plan =
        VALUE_OF(Bucket(RandomLengths(1, 40, 10, seed), 10 + seed % 30, {}, false, seed % 2 * 8));
    Rows rows;
    for (int64_t position = 0, step = 0; PlanOf(plan)->StepsFrom(position) > 0; ++step) {
      rows = Joined(Run(plan, 0, 1 + Below(Derive(seed, step), 8), position, 1), rows);
    }
    EXPECT(rows == Joined(WholeEpoch(plan)));
  }
}

TEST(NoWorkerGoesEmptyWhileBatchesHaveTwoRows) {
  for (int64_t shards = 1; shards <= 8; ++shards) {
    for (int64_t rows = 2 * shards; rows < 70; rows += 2) {
      const Buckets plan = VALUE_OF(Bucket({Rows(rows, 5)}, 10));
      for (const auto& batch : WholeEpoch(plan, 0, shards)) EXPECT(!batch.rows.empty());
    }
  }
}

TEST(BatchesDifferBetweenEpochsEvenIfAllLengthsDo) {
  Rows lengths(2000);
  std::iota(lengths.begin(), lengths.end(), 1000);
  const Buckets plan = VALUE_OF(Bucket({lengths}, 20000));
  std::set<std::set<int64_t>> distinct;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const auto& batch : WholeEpoch(plan, epoch)) {
      distinct.emplace(batch.rows.begin(), batch.rows.end());
    }
  }
  EXPECT(distinct.size() > 1.95 * plan->total);
}

TEST(EqualLengthsFillTheBudgetExactly) {
  EXPECT_EQ(VALUE_OF(Bucket({Rows(30, 1001)}, 3003))->total, 10);
  EXPECT_EQ(VALUE_OF(Bucket({Rows(30, 0)}, 3))->total, 10);
}

TEST(OnlyTheLastBatchFallsShortOfItsBoundary) {
  const Columns columns = RandomLengths(2, 1000, 30, 1);
  const Buckets plan = VALUE_OF(Bucket(columns, 500, {8, 10, 16, 10, 30, 32}));
  const auto batches = WholeEpoch(plan);
  for (const auto& batch : batches) {
    const RowLengths widths = {batch.padded_to.at(0).second, batch.padded_to.at(1).second};
    for (int64_t row : batch.rows) {
      EXPECT(columns[0][row] <= widths[0] && columns[1][row] <= widths[1]);
    }
    const int64_t rows = batch.rows.size();
    EXPECT(&batch == &batches.back() ? rows <= 500 / Tokens(widths) : rows == 500 / Tokens(widths));
  }
  ExpectEachOnce(Joined(batches), 1000);
}

TEST(LongRowsAreNamedOrDropped) {
  const int64_t huge = std::numeric_limits<int64_t>::max();
  const Columns columns = {{3, 6, 5, huge}, {3, 5, 5, huge}};
  EXPECT(absl::StrContains(Bucket(columns, 10).status().message(), "Row 1 has length 6 + 5"));
  const Buckets plan = VALUE_OF(Bucket(columns, 10, {}, true));
  EXPECT_EQ(plan->num_dropped, 2);
  EXPECT_EQ(Joined(WholeEpoch(plan)).size(), 2u);
  EXPECT_EQ(VALUE_OF(Bucket(columns, 10, {2, 2}, true))->total, 0);
}

TEST(AnyPositionInRangeIsSafe) {
  const Buckets plan = VALUE_OF(Bucket(RandomLengths(1, 60, 12, 3), 24, {3, 12}));
  const int64_t end = plan->total * plan->max_batch_rows;
  for (int64_t position = 0; position < end; ++position) {
    int64_t next = position;
    Run(plan, 0, 3, next, 1);
    EXPECT(next <= end);
  }
}

TEST(OnlyWindowsGoPastTwoBillionRows) {
  const Ordering all{"", int64_t{1} << 33, int64_t{1} << 40, true};
  const BucketOptions options{{0}, 64};
  const ReadLengths lengths = [](int, absl::Span<const int64_t> rows, int64_t* out) {
    std::fill_n(out, rows.size(), 4);
    return absl::OkStatus();
  };
  InlineExecutor executor;
  EXPECT(absl::StrContains(BucketSizes::Measure(all, options, lengths, executor).status().message(),
                           "shuffle_window"));

  Ordering windowed = all;
  windowed.window_bytes = 8 << 20;
  const Windows windows(windowed, kMaxRows);
  const int64_t each = all.rows / windows.size() / 16;  // What Measure() takes minutes to find.
  const auto sizes = std::make_shared<BucketSizes>(
      BucketSizes{windows, Rows(windows.size(), each), all.rows / 16, 16});
  const auto plan = InBuckets(windowed, options, sizes, {});
  int64_t position = plan->Advance(0, sizes->total - 1);
  BatchRows step;
  EXPECT_OK(plan->Open(0, lengths)->Next(&position, &step));
  EXPECT(step.rows.size() == 16 && plan->StepsFrom(position) == 0);
  EXPECT(*std::max_element(step.rows.begin(), step.rows.end()) > BucketBatches::kMaxRows);
}

TEST(BadOptionsAreRefused) {
  EXPECT_CODE(Bucket({{1}}, 0), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}}, LengthClasses::kMaxBatchTokens + 1), kInvalidArgument);
  EXPECT_CODE(Bucket(Columns(kMaxLengthColumns + 1, {1}), 100), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}}, 10, {4, 4}), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}}, 10, {0, 4}), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}}, 10, {4, 11}), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}, {1}}, 10, {1, 2, 3}), kInvalidArgument);
  EXPECT_CODE(Bucket({{1}, {1}}, 10, {1, 3, 4, 2}), kInvalidArgument);
  EXPECT_CODE(Bucket({{-1}}, 10), kDataLoss);
}

}  // namespace
}  // namespace tf_databuf
