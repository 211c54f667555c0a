#include "kernels/core/buckets/plan.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/random.h"

namespace tf_databuf {
namespace {

class Buckets : public Plan {
 public:
  Buckets(std::shared_ptr<const BucketBatches> batches, const std::string& description,
          int64_t seed, const Batching& batching)
      : batches_(std::move(batches)),
        order_(absl::StrCat(description, " and seed ", seed)),
        seed_(seed),
        batching_(batching) {}

  std::unique_ptr<Epoch> Open(int64_t epoch, ReadLengths) const override {
    return std::make_unique<Steps>(*this, epoch);
  }

  int64_t StepsFrom(int64_t position) const override {
    const int64_t left = batches_->size() - position / batches_->max_batch_rows();
    return CeilDiv(std::max<int64_t>(left, 0), batching_.num_shards);
  }
  int64_t positions_per_step() const override {
    return batches_->max_batch_rows() * batching_.num_shards;
  }
  const std::string& order() const override { return order_; }
  std::string grouping() const override {
    return absl::StrCat("num_shards=", batching_.num_shards);
  }

 private:
  class Steps : public Epoch {
   public:
    Steps(const Buckets& plan, int64_t epoch)
        : plan_(plan), shuffled_(*plan.batches_, Derive(plan.seed_, epoch)) {}

    absl::Status Next(int64_t* position, Step* step) override {
      const int64_t shards = plan_.batching_.num_shards, me = plan_.batching_.shard_index;
      const int64_t batches = plan_.batches_->size(), gap = plan_.batches_->max_batch_rows();
      int64_t rank = *position / gap, offset = *position % gap;
      int64_t pieces = plan_.StepsFrom(*position) * shards;
      if (pieces > 2 * shards) {
        *position = (rank + shards) * gap;
        shuffled_.Take(rank + me, RestOf(rank + me, me == 0 ? offset : 0), step);
        return absl::OkStatus();
      }

      // In the last two steps, a batch is split only as far as the later ones cannot make up the
      // `pieces` that are still needed, at one row a piece.
      int64_t later_rows = 0;
      for (int64_t later = rank + 1; later < batches; ++later)
        later_rows += shuffled_.SizeOf(later);
      int64_t my_rank = batches - 1;
      RowRange my_part;
      for (int64_t shard = 0; shard < shards && rank < batches; ++shard, --pieces) {
        const RowRange rest = RestOf(rank, offset);
        const int64_t size = CeilDiv(rest.count, std::max<int64_t>(1, pieces - later_rows));
        if (shard == me) {
          my_rank = rank;
          my_part = {rest.first, size};
        }
        offset += size;
        if (size == rest.count) {
          offset = 0;
          if (++rank < batches) later_rows -= shuffled_.SizeOf(rank);
        }
      }
      *position = rank * gap + offset;
      shuffled_.Take(my_rank, my_part, step);
      return absl::OkStatus();
    }

   private:
    RowRange RestOf(int64_t rank, int64_t offset) const {
      const int64_t size = shuffled_.SizeOf(rank);
      offset = std::min(offset, size);  // A damaged checkpoint may point into a gap.
      return {offset, size - offset};
    }

    const Buckets& plan_;
    const BucketBatches::Shuffled shuffled_;
  };

  const std::shared_ptr<const BucketBatches> batches_;
  const std::string order_;
  const int64_t seed_;
  const Batching batching_;
};

}  // namespace

std::string DescribeBuckets(const std::string& name, const BucketOptions& options) {
  std::string text = absl::StrCat(name, " in batches of ", options.batch_tokens,
                                  " tokens by columns ", absl::StrJoin(options.columns, ","));
  if (options.boundaries.empty()) return text;
  uint64_t digest = 0;  // The boundaries themselves could make a checkpoint large.
  for (const int64_t width : options.boundaries) digest = Derive(digest, width);
  return absl::StrCat(text, " with boundaries #", absl::Hex(digest));
}

std::shared_ptr<const Plan> InBuckets(std::shared_ptr<const BucketBatches> batches,
                                      const std::string& description, int64_t seed,
                                      const Batching& batching) {
  return std::make_shared<Buckets>(std::move(batches), description, seed, batching);
}

}  // namespace tf_databuf
