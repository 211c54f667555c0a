#include "kernels/core/buckets/plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/mutex.h"
#include "kernels/core/random.h"
#include "kernels/core/snapshot/schema.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

class Buckets : public Plan {
 public:
  Buckets(const Ordering& ordering, BucketOptions options, std::shared_ptr<const BucketSizes> sizes,
          const Batching& batching)
      : description_(absl::StrCat(DescribeBuckets(ordering, options), " and seed ", ordering.seed)),
        seed_(ordering.seed),
        options_(std::move(options)),
        sizes_(std::move(sizes)),
        batching_(batching) {}

  std::unique_ptr<Epoch> Open(int64_t epoch, ReadLengths lengths) const override {
    return std::make_unique<Steps>(*this, epoch, std::move(lengths));
  }

  int64_t StepsFrom(int64_t position) const override {
    const int64_t left = sizes_->total - position / sizes_->max_batch_rows;
    return CeilDiv(std::max<int64_t>(left, 0), batching_.num_shards);
  }
  int64_t Advance(int64_t position, int64_t steps) const override {
    if (steps == 0) return position;
    const int64_t rank = position / sizes_->max_batch_rows + steps * batching_.num_shards;
    return std::min(rank, sizes_->total) * sizes_->max_batch_rows;
  }
  const std::string& Describe(int64_t) const override { return description_; }
  std::string grouping() const override {
    return absl::StrCat("num_shards=", batching_.num_shards);
  }
  int64_t CacheBytes() const override { return sizes_->windows.CacheBytes(); }

 private:
  // A batch's rank is its place in the epoch.
  class Steps : public Epoch {
   public:
    Steps(const Buckets& plan, int64_t epoch, ReadLengths lengths)
        : plan_(plan),
          sizes_(*plan.sizes_),
          epoch_(epoch),
          lengths_(std::move(lengths)),
          sequence_(sizes_.windows, sizes_.batches, epoch) {}

    absl::Status Next(int64_t* position, BatchRows* step) override {
      const int64_t start = std::exchange(*position, plan_.Advance(*position, 1));
      const int64_t rank = start / sizes_.max_batch_rows, offset = start % sizes_.max_batch_rows;
      const int64_t me = plan_.batching_.shard_index, steps = plan_.StepsFrom(start);
      sequence_.LookAhead(rank, step);
      if (steps <= 2) return Split(rank, offset, steps, position, step);
      TDB_ASSIGN_OR_RETURN(const int64_t size, SizeOf(rank + me));
      return Take(rank + me, RestOf(size, me == 0 ? offset : 0), step);
    }

   private:
    // In the last two steps, a batch is split only as far as the later ones cannot make up the
    // pieces that are still needed, at one row a piece.
    absl::Status Split(int64_t first, int64_t offset, int64_t steps, int64_t* position,
                       BatchRows* step) {
      std::vector<int64_t> sizes(sizes_.total - first + 1);
      int64_t later_rows = 0;
      for (int64_t rank = first; rank < sizes_.total; ++rank) {
        TDB_ASSIGN_OR_RETURN(sizes[rank - first], SizeOf(rank));
        later_rows += rank > first ? sizes[rank - first] : 0;
      }
      const int64_t shards = plan_.batching_.num_shards;
      int64_t rank = first, pieces = steps * shards, my_rank = sizes_.total - 1;
      RowRange my_part;
      for (int64_t shard = 0; shard < shards && rank < sizes_.total; ++shard, --pieces) {
        const RowRange rest = RestOf(sizes[rank - first], offset);
        const int64_t size = CeilDiv(rest.count, std::max<int64_t>(1, pieces - later_rows));
        if (shard == plan_.batching_.shard_index) {
          my_rank = rank;
          my_part = {rest.first, size};
        }
        offset += size;
        if (size == rest.count) {
          offset = 0;
          later_rows -= sizes[++rank - first];
        }
      }
      *position = rank * sizes_.max_batch_rows + offset;
      return Take(my_rank, my_part, step);
    }

    static RowRange RestOf(int64_t size, int64_t offset) {
      offset = std::min(offset, size);  // A damaged checkpoint may point into a gap.
      return {offset, size - offset};
    }

    absl::StatusOr<int64_t> SizeOf(int64_t rank) {
      TDB_RETURN_IF_ERROR(Enter(rank));
      return shuffled_->SizeOf(rank - here_.start);
    }

    absl::Status Take(int64_t rank, RowRange part, BatchRows* step) {
      TDB_RETURN_IF_ERROR(Enter(rank));
      shuffled_->Take(rank - here_.start, part, step);
      return absl::OkStatus();
    }

    absl::Status Enter(int64_t rank) {
      if (here_.Holds(rank)) return absl::OkStatus();
      here_ = {};
      WindowSequence::Place place = sequence_.Find(rank);
      if ((batches_ = sizes_.all_at_once) != nullptr) {
        place.key = Derive(plan_.seed_, epoch_);
      } else {
        TDB_ASSIGN_OR_RETURN(
            BucketBatches made,
            BucketBatches::Create(sizes_.windows.SpansOf(place.window), lengths_, plan_.options_));
        if (made.size() != place.end - place.start)
          return absl::DataLossError("The lengths of rows have changed.");
        batches_ = std::make_shared<BucketBatches>(std::move(made));
      }
      shuffled_.emplace(*batches_, place.key);
      here_ = place;
      return absl::OkStatus();
    }

    const Buckets& plan_;
    const BucketSizes& sizes_;
    const int64_t epoch_;
    const ReadLengths lengths_;
    WindowSequence sequence_;
    WindowSequence::Place here_;
    std::shared_ptr<const BucketBatches> batches_;
    std::optional<BucketBatches::Shuffled> shuffled_;
  };

  const std::string description_;
  const int64_t seed_;
  const BucketOptions options_;
  const std::shared_ptr<const BucketSizes> sizes_;
  const Batching batching_;
};

}  // namespace

absl::StatusOr<BucketSizes> BucketSizes::Measure(const Ordering& ordering,
                                                 const BucketOptions& options,
                                                 const ReadLengths& lengths, Executor& executor) {
  TDB_RETURN_IF_ERROR(BucketBatches::Create({}, lengths, options).status());  // Even with no rows.
  BucketSizes sizes{Windows(ordering, kMaxRows)};
  Mutex mutex;
  const auto measure = [&](int64_t window) -> absl::StatusOr<int64_t> {
    TDB_ASSIGN_OR_RETURN(BucketBatches batches,
                         BucketBatches::Create(sizes.windows.SpansOf(window), lengths, options));
    const int64_t size = batches.size();
    MutexLock lock(mutex);
    sizes.total += size;
    sizes.num_dropped += batches.num_dropped();
    sizes.max_batch_rows = std::max(sizes.max_batch_rows, batches.max_batch_rows());
    if (!ordering.is_windowed())
      sizes.all_at_once = std::make_shared<BucketBatches>(std::move(batches));
    return size;
  };
  TDB_ASSIGN_OR_RETURN(sizes.batches, sizes.windows.Measure(executor, measure));
  return sizes;
}

std::string DescribeBuckets(const Ordering& ordering, const BucketOptions& options) {
  std::string text = absl::StrCat(ordering.name, " in batches of ", options.batch_tokens,
                                  " tokens by columns ", absl::StrJoin(options.columns, ","));
  if (ordering.is_windowed()) {
    absl::StrAppend(&text, " within windows of ", ordering.window_bytes, " bytes from seed ",
                    ordering.seed);
  }
  if (options.boundaries.empty()) return text;
  uint64_t digest = 0;  // The boundaries themselves could make a checkpoint large.
  for (const int64_t width : options.boundaries) digest = Derive(digest, width);
  return absl::StrCat(text, " with boundaries #", absl::Hex(digest));
}

std::shared_ptr<const Plan> InBuckets(const Ordering& ordering, BucketOptions options,
                                      std::shared_ptr<const BucketSizes> sizes,
                                      const Batching& batching) {
  return std::make_shared<Buckets>(ordering, std::move(options), std::move(sizes), batching);
}

}  // namespace tf_databuf
