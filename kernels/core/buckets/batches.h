// Which rows form which batch: a pure function of their lengths and a key.
//
// The rows are sorted once by length class, and that order is cut once into batches. An epoch only
// shuffles the rows within each class, and the batches. Both are computed on the fly, so all epochs
// have the same number of batches, and starting one costs nothing.

#ifndef KERNELS_CORE_BUCKETS_BATCHES_H_
#define KERNELS_CORE_BUCKETS_BATCHES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/buckets/length_classes.h"
#include "kernels/core/permutation.h"
#include "kernels/core/plans/plan.h"

namespace tf_databuf {

struct BucketOptions {
  // Whose first dimensions count.
  std::vector<int> columns;
  // Limits a batch's rows times the sum of its columns' widths.
  int64_t batch_tokens = 0;
  // For each boundary a width for each column, or nothing.
  std::vector<int64_t> boundaries;
  // Whether to leave out rows that no batch can hold. Otherwise they are an error.
  bool drop_long = false;
};

// Immutable, and so thread-safe. Takes 4 bytes for each row, class and batch, and 12 more for each
// row while it is built.
class BucketBatches {
 public:
  static constexpr int64_t kMaxRows = (int64_t{1} << 31) - 1;

  // One epoch's two shuffles. A batch's rank is its place in the epoch.
  class Shuffled {
   public:
    // `batches` must outlive it.
    Shuffled(const BucketBatches& batches, uint64_t key);

    int64_t SizeOf(int64_t rank) const;

    // Fills `step` with this part of the batch at `rank`.
    void Take(int64_t rank, RowRange part, BatchRows* step) const;

   private:
    int64_t BatchAt(int64_t rank) const { return rank < order_.size() ? order_(rank) : rank; }
    int64_t ClassOf(int64_t slot) const;

    const BucketBatches& batches_;
    const uint64_t key_;
    const Permutation order_;
  };

  // Of the rows in `spans`.
  static absl::StatusOr<BucketBatches> Create(std::vector<RowRange> spans,
                                              const ReadLengths& read_lengths,
                                              const BucketOptions& options);

  int64_t size() const { return batch_starts_.size() - 1; }
  int64_t max_batch_rows() const { return max_batch_rows_; }
  int64_t num_dropped() const { return num_dropped_; }

 private:
  BucketBatches() = default;

  int64_t RowAt(int64_t number) const;

  std::vector<int> columns_;
  std::vector<RowRange> spans_;
  std::vector<int64_t> span_starts_;  // Rows are numbered from 0 through all spans.
  int64_t num_dropped_ = 0;
  int64_t max_batch_rows_ = 1;
  // A slot is an index into `sorted_rows_`. Both lists of starts end with the number of slots.
  std::vector<uint32_t> sorted_rows_;
  std::vector<uint32_t> class_starts_;
  std::vector<uint32_t> batch_starts_;
  std::vector<RowLengths> class_boundaries_;  // Empty without boundaries.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUCKETS_BATCHES_H_
