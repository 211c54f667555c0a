#include "kernels/core/buckets/batches.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kRowsPerRead = 1 << 16;

struct __attribute__((packed, aligned(4))) KeyedRow {
  uint64_t key;
  uint32_t row;
};

absl::Status TooLong(int64_t row, const RowLengths& lengths, const BucketOptions& options) {
  const std::string limit = options.boundaries.empty()
                                ? absl::StrCat("batch_tokens=", options.batch_tokens)
                                : "the last of the boundaries";
  return absl::InvalidArgumentError(absl::StrCat(
      "Row ", row, " has length ",
      absl::StrJoin(lengths.begin(), lengths.begin() + options.columns.size(), " + "),
      ", which exceeds ", limit, ". Raise that, or pass drop_long=True to leave such rows out."));
}

absl::StatusOr<std::vector<KeyedRow>> LongestFirst(int64_t num_rows,
                                                   absl::FunctionRef<int64_t(int64_t)> row_at,
                                                   const ReadLengths& read_lengths,
                                                   const BucketOptions& options,
                                                   LengthClasses& classes) {
  std::vector<KeyedRow> keyed;
  keyed.reserve(num_rows);
  const int num_columns = options.columns.size();
  std::vector<int64_t> rows, columns(num_columns * std::min(kRowsPerRead, num_rows));
  for (int64_t first = 0; first < num_rows; first += kRowsPerRead) {
    const int64_t count = std::min(kRowsPerRead, num_rows - first);
    rows.resize(count);
    for (int64_t i = 0; i < count; ++i) rows[i] = row_at(first + i);
    for (int c = 0; c < num_columns; ++c) {
      TDB_RETURN_IF_ERROR(read_lengths(options.columns[c], rows, &columns[c * count]));
    }
    for (int64_t i = 0; i < count; ++i) {
      RowLengths lengths{};
      for (int c = 0; c < num_columns; ++c) lengths[c] = columns[c * count + i];
      if (*std::min_element(lengths.begin(), lengths.end()) < 0) {
        return absl::DataLossError(absl::StrCat("Row ", rows[i], " has a negative length."));
      }
      if (const std::optional<uint64_t> key = classes.Add(lengths)) {
        keyed.push_back({*key, static_cast<uint32_t>(first + i)});
      } else if (!options.drop_long) {
        return TooLong(rows[i], lengths, options);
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

int64_t BucketBatches::RowAt(int64_t number) const {
  const int64_t span = FindPart(span_starts_, number);
  return spans_[span].first + number - span_starts_[span];
}

absl::StatusOr<BucketBatches> BucketBatches::Create(std::vector<RowRange> spans,
                                                    const ReadLengths& read_lengths,
                                                    const BucketOptions& options) {
  TDB_ASSIGN_OR_RETURN(
      LengthClasses classes,
      LengthClasses::Create(options.columns.size(), options.batch_tokens, options.boundaries));
  BucketBatches batches;
  batches.columns_ = options.columns;
  batches.span_starts_ = {0};
  for (const RowRange& span : spans)
    batches.span_starts_.push_back(batches.span_starts_.back() + span.count);
  batches.spans_ = std::move(spans);
  const int64_t num_rows = batches.span_starts_.back();
  if (num_rows > kMaxRows) {
    return absl::InvalidArgumentError(absl::StrCat("Cannot bucket ", num_rows,
                                                   " rows at once: the limit is ", kMaxRows,
                                                   ". Pass a shuffle_window."));
  }
  const auto row_at = [&batches](int64_t number) { return batches.RowAt(number); };
  TDB_ASSIGN_OR_RETURN(const std::vector<KeyedRow> keyed,
                       LongestFirst(num_rows, row_at, read_lengths, options, classes));
  batches.num_dropped_ = num_rows - keyed.size();
  batches.batch_starts_ = CutIntoBatches(keyed, classes, options.batch_tokens);
  for (int64_t batch = 0; batch < batches.size(); ++batch) {
    batches.max_batch_rows_ = std::max<int64_t>(
        batches.max_batch_rows_, batches.batch_starts_[batch + 1] - batches.batch_starts_[batch]);
  }
  batches.sorted_rows_.resize(keyed.size());
  for (size_t slot = 0; slot < keyed.size(); ++slot) {
    batches.sorted_rows_[slot] = keyed[slot].row;
    if (slot > 0 && keyed[slot].key == keyed[slot - 1].key) continue;
    batches.class_starts_.push_back(slot);
    if (!classes.boundaries().empty()) {
      batches.class_boundaries_.push_back(classes.Widths(keyed[slot].key));
    }
  }
  batches.class_starts_.push_back(keyed.size());
  return batches;
}

// With boundaries, the one short batch stays last. It is then the batch that gets split among
// workers, which adds the fewest shapes.
BucketBatches::Shuffled::Shuffled(const BucketBatches& batches, uint64_t key)
    : batches_(batches),
      key_(key),
      order_(batches.size() - (batches.class_boundaries_.empty() ? 0 : 1), key, 0) {}

int64_t BucketBatches::Shuffled::SizeOf(int64_t rank) const {
  const int64_t batch = BatchAt(rank);
  return batches_.batch_starts_[batch + 1] - batches_.batch_starts_[batch];
}

void BucketBatches::Shuffled::Take(int64_t rank, RowRange part, BatchRows* step) const {
  const int64_t first = batches_.batch_starts_[BatchAt(rank)];
  if (!batches_.class_boundaries_.empty()) {
    const RowLengths& widths = batches_.class_boundaries_[ClassOf(first)];
    for (size_t c = 0; c < batches_.columns_.size(); ++c) {
      step->padded_to.emplace_back(batches_.columns_[c], widths[c]);
    }
  }
  const int64_t end = first + part.first + part.count;
  for (int64_t slot = first + part.first, c = ClassOf(slot); slot < end; ++c) {
    const int64_t start = batches_.class_starts_[c];
    const Permutation within(batches_.class_starts_[c + 1] - start, key_, 1 + c);
    for (; slot < std::min(end, start + within.size()); ++slot) {
      step->rows.push_back(start + within(slot - start));
    }
  }
  // Each of these misses the cache, and in a loop of their own the misses overlap.
  for (int64_t& row : step->rows) row = batches_.sorted_rows_[row];
  for (int64_t& row : step->rows) row = batches_.RowAt(row);
}

int64_t BucketBatches::Shuffled::ClassOf(int64_t slot) const {
  const std::vector<uint32_t>& starts = batches_.class_starts_;
  return std::upper_bound(starts.begin(), starts.end(), slot) - starts.begin() - 1;
}

}  // namespace tf_databuf
