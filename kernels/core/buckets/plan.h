// Which rows form which batch: a pure function of lengths, seed and epoch.
//
// The rows are sorted once by length class, and that order is cut once into batches. An epoch only
// shuffles the rows within each class, and the batches. Both are computed on the fly, so all epochs
// have the same number of batches, and starting one costs nothing.

#ifndef KERNELS_CORE_BUCKETS_PLAN_H_
#define KERNELS_CORE_BUCKETS_PLAN_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buckets/length_classes.h"

namespace tf_databuf {

struct BucketOptions {
  int num_columns = 1;
  // Limits a batch's rows times the sum of its columns' widths.
  int64_t batch_tokens = 0;
  // `num_columns` widths for each boundary, or nothing.
  std::vector<int64_t> boundaries;
  // Whether to leave out rows that no batch can hold. Otherwise they are an error.
  bool drop_long = false;
};

// Immutable, and so thread-safe. Takes 4 bytes for each row, class and batch, and 12 more for each
// row while it is built.
class BucketPlan {
 public:
  static constexpr int64_t kMaxRows = (int64_t{1} << 31) - 1;
  static constexpr int64_t kMaxShards = int64_t{1} << 20;

  // Fills `lengths` with those of one column, from `first_row` on.
  using ReadLengths =
      std::function<absl::Status(int column, int64_t first_row, absl::Span<int64_t> lengths)>;

  // One worker's share of a step.
  struct Step {
    std::vector<int64_t> rows;
    std::optional<RowLengths> boundary;  // The widths to pad to, if the plan has boundaries.
    int64_t next_position;               // The same for all workers.
  };

  static absl::StatusOr<BucketPlan> Create(int64_t num_rows, const ReadLengths& read_lengths,
                                           const BucketOptions& options);

  int64_t num_dropped() const { return num_dropped_; }
  int64_t num_batches() const { return batch_starts_.size() - 1; }
  int64_t StepsPerEpoch(int64_t num_shards) const;

  // A position in an epoch names a batch and a row in it, and does not depend on the number of
  // workers. Positions run from 0 to end_position(), with gaps.
  int64_t positions_per_batch() const { return max_batch_rows_; }
  int64_t end_position() const { return num_batches() * max_batch_rows_; }

  // A step gives each worker the next batch. Where the batches left are no multiple of the workers,
  // the epoch's last ones are split. A worker gets no rows only if the last two steps together have
  // fewer rows than they need batches.
  //
  // Requires 0 <= position < end_position() and 0 <= shard_index < num_shards <= kMaxShards.
  Step StepAt(uint64_t seed, uint64_t epoch, int64_t position, int64_t shard_index,
              int64_t num_shards) const;

 private:
  class Epoch;

  BucketPlan() = default;

  int64_t num_dropped_ = 0;
  int64_t max_batch_rows_ = 1;
  // A slot is an index into `sorted_rows_`. Both lists of starts end with the number of slots.
  std::vector<uint32_t> sorted_rows_;
  std::vector<uint32_t> class_starts_;
  std::vector<uint32_t> batch_starts_;
  std::vector<RowLengths> class_boundaries_;  // Empty without boundaries.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUCKETS_PLAN_H_
