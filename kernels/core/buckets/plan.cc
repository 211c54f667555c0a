#include "kernels/core/buckets/plan.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_join.h"
#include "kernels/core/permutation.h"
#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kRowsPerRead = 1 << 19;

struct __attribute__((packed, aligned(4))) KeyedRow {
  uint64_t key;
  uint32_t row;
};

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

absl::Status TooLong(int64_t row, const RowLengths& lengths, const BucketOptions& options) {
  const std::string limit = options.boundaries.empty()
                                ? absl::StrCat("batch_tokens=", options.batch_tokens)
                                : "the last of the boundaries";
  return absl::InvalidArgumentError(absl::StrCat(
      "Row ", row, " has length ",
      absl::StrJoin(lengths.begin(), lengths.begin() + options.num_columns, " + "),
      ", which exceeds ", limit, ". Raise that, or pass drop_long=True to leave such rows out."));
}

absl::StatusOr<std::vector<KeyedRow>> LongestFirst(int64_t num_rows,
                                                   const BucketPlan::ReadLengths& read_lengths,
                                                   const BucketOptions& options,
                                                   LengthClasses& classes) {
  std::vector<KeyedRow> keyed;
  keyed.reserve(num_rows);
  std::vector<int64_t> columns(options.num_columns * std::min(kRowsPerRead, num_rows));
  for (int64_t first = 0; first < num_rows; first += kRowsPerRead) {
    const int64_t count = std::min(kRowsPerRead, num_rows - first);
    for (int c = 0; c < options.num_columns; ++c) {
      TDB_RETURN_IF_ERROR(read_lengths(c, first, absl::MakeSpan(&columns[c * count], count)));
    }
    for (int64_t i = 0; i < count; ++i) {
      RowLengths lengths{};
      for (int c = 0; c < options.num_columns; ++c) lengths[c] = columns[c * count + i];
      if (*std::min_element(lengths.begin(), lengths.end()) < 0) {
        return absl::DataLossError(absl::StrCat("Row ", first + i, " has a negative length."));
      }
      if (const std::optional<uint64_t> key = classes.Add(lengths)) {
        keyed.push_back({*key, static_cast<uint32_t>(first + i)});
      } else if (!options.drop_long) {
        return TooLong(first + i, lengths, options);
      }
    }
  }
  std::sort(keyed.begin(), keyed.end(), [](const KeyedRow& a, const KeyedRow& b) {
    return a.key != b.key ? a.key > b.key : a.row < b.row;
  });
  return keyed;
}

// Makes each batch as large as the budget allows. With the longest rows first, a batch that a class
// cannot fill takes shorter rows, so with boundaries only the very last one falls short.
std::vector<uint32_t> CutIntoBatches(const std::vector<KeyedRow>& keyed,
                                     const LengthClasses& classes, int64_t batch_tokens) {
  std::vector<uint32_t> starts;
  RowLengths batch_widths{};
  for (size_t slot = 0; slot < keyed.size(); ++slot) {
    const RowLengths widths = classes.Widths(keyed[slot].key);
    for (int c = 0; c < kMaxLengthColumns; ++c) {
      batch_widths[c] = std::max(batch_widths[c], widths[c]);
    }
    const int64_t row_tokens = std::max<int64_t>(1, Tokens(batch_widths));
    if (slot == 0 || static_cast<int64_t>(slot - starts.back()) >= batch_tokens / row_tokens) {
      starts.push_back(slot);
      batch_widths = widths;
    }
  }
  starts.push_back(keyed.size());
  return starts;
}

}  // namespace

absl::StatusOr<BucketPlan> BucketPlan::Create(int64_t num_rows, const ReadLengths& read_lengths,
                                              const BucketOptions& options) {
  TDB_ASSIGN_OR_RETURN(
      LengthClasses classes,
      LengthClasses::Create(options.num_columns, options.batch_tokens, options.boundaries));
  if (num_rows < 0 || num_rows > kMaxRows) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot bucket ", num_rows, " rows: the limit is ", kMaxRows, "."));
  }
  TDB_ASSIGN_OR_RETURN(const std::vector<KeyedRow> keyed,
                       LongestFirst(num_rows, read_lengths, options, classes));

  BucketPlan plan;
  plan.num_dropped_ = num_rows - keyed.size();
  plan.batch_starts_ = CutIntoBatches(keyed, classes, options.batch_tokens);
  for (int64_t batch = 0; batch < plan.num_batches(); ++batch) {
    plan.max_batch_rows_ = std::max<int64_t>(
        plan.max_batch_rows_, plan.batch_starts_[batch + 1] - plan.batch_starts_[batch]);
  }
  plan.sorted_rows_.resize(keyed.size());
  for (size_t slot = 0; slot < keyed.size(); ++slot) {
    plan.sorted_rows_[slot] = keyed[slot].row;
    if (slot > 0 && keyed[slot].key == keyed[slot - 1].key) continue;
    plan.class_starts_.push_back(slot);
    if (!classes.boundaries().empty()) {
      plan.class_boundaries_.push_back(classes.Widths(keyed[slot].key));
    }
  }
  plan.class_starts_.push_back(keyed.size());
  return plan;
}

// One epoch's two shuffles. A batch's rank is its place in the epoch.
class BucketPlan::Epoch {
 public:
  struct Slots {
    int64_t first;
    int64_t size;
  };

  // With boundaries, the one short batch stays last. It is then the batch that gets split among
  // workers, which adds the fewest shapes.
  Epoch(const BucketPlan& plan, uint64_t seed, uint64_t epoch)
      : plan_(plan),
        key_(Derive(seed, epoch)),
        batch_order_(plan.num_batches() - (plan.class_boundaries_.empty() ? 0 : 1), key_, 0) {}

  Slots Batch(int64_t rank) const {
    const int64_t batch = rank < batch_order_.size() ? batch_order_(rank) : rank;
    return {plan_.batch_starts_[batch],
            plan_.batch_starts_[batch + 1] - plan_.batch_starts_[batch]};
  }

  // The rows in `slots`, which are part of the batch at `rank`.
  Step Take(int64_t rank, Slots slots, int64_t next_position) const {
    Step step{{}, std::nullopt, next_position};
    if (!plan_.class_boundaries_.empty()) {
      step.boundary = plan_.class_boundaries_[ClassOf(Batch(rank).first)];
    }
    step.rows.reserve(slots.size);
    const int64_t end = slots.first + slots.size;
    for (int64_t slot = slots.first, c = ClassOf(slot); slot < end; ++c) {
      const int64_t start = plan_.class_starts_[c];
      const Permutation within(plan_.class_starts_[c + 1] - start, key_, 1 + c);
      for (; slot < std::min(end, start + within.size()); ++slot) {
        step.rows.push_back(start + within(slot - start));
      }
    }
    // Each of these misses the cache, and in a loop of their own the misses overlap.
    for (int64_t& row : step.rows) row = plan_.sorted_rows_[row];
    return step;
  }

 private:
  int64_t ClassOf(int64_t slot) const {
    const std::vector<uint32_t>& starts = plan_.class_starts_;
    return std::upper_bound(starts.begin(), starts.end(), slot) - starts.begin() - 1;
  }

  const BucketPlan& plan_;
  const uint64_t key_;
  const Permutation batch_order_;
};

int64_t BucketPlan::StepsPerEpoch(int64_t num_shards) const {
  return CeilDiv(num_batches(), num_shards);
}

BucketPlan::Step BucketPlan::StepAt(uint64_t seed, uint64_t epoch, int64_t position,
                                    int64_t shard_index, int64_t num_shards) const {
  const Epoch order(*this, seed, epoch);
  int64_t rank = position / max_batch_rows_;
  int64_t offset = position % max_batch_rows_;
  const auto rest_of = [&](int64_t rank, int64_t offset) {
    const Epoch::Slots batch = order.Batch(rank);
    offset = std::min(offset, batch.size);  // A damaged checkpoint may point into a gap.
    return Epoch::Slots{batch.first + offset, batch.size - offset};
  };

  int64_t pieces = CeilDiv(num_batches() - rank, num_shards) * num_shards;
  if (pieces > 2 * num_shards) {
    const int64_t mine = rank + shard_index;
    return order.Take(mine, rest_of(mine, shard_index == 0 ? offset : 0),
                      (rank + num_shards) * max_batch_rows_);
  }

  // In the last two steps, a batch is split only as far as the later ones cannot make up the
  // `pieces` that are still needed, at one row a piece.
  int64_t later_rows = 0;
  for (int64_t later = rank + 1; later < num_batches(); ++later) {
    later_rows += order.Batch(later).size;
  }
  int64_t my_rank = num_batches() - 1;
  Epoch::Slots my_slots{0, 0};
  for (int64_t shard = 0; shard < num_shards && rank < num_batches(); ++shard, --pieces) {
    const Epoch::Slots rest = rest_of(rank, offset);
    const int64_t size = CeilDiv(rest.size, std::max<int64_t>(1, pieces - later_rows));
    if (shard == shard_index) {
      my_rank = rank;
      my_slots = {rest.first, size};
    }
    offset += size;
    if (size == rest.size) {
      offset = 0;
      if (++rank < num_batches()) later_rows -= order.Batch(rank).size;
    }
  }
  return order.Take(my_rank, my_slots, rank * max_batch_rows_ + offset);
}

}  // namespace tf_databuf
