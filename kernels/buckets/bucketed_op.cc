// The op behind tdb.bucketed().

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/core/buckets/plan.h"
#include "kernels/core/mutex.h"
#include "kernels/core/random.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/core/snapshot/shelf.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/empty_batch.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/epoch_dataset.h"
#include "kernels/snapshot/gather.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufBucketedDataset")
    .Input("folder: string")
    .Input("batch_tokens: int64")
    .Input("drop_long: bool")
    .Input("seed: int64")
    .Input("shard_index: int64")
    .Input("num_shards: int64")
    .Input("epoch: int64")
    .Input("num_epochs: int64")
    .Output("handle: variant")
    .Attr("identity: string")
    .Attr("by: list(int)")
    .Attr("boundaries: list(int)")
    .Attr("columns: list(int)")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("empty_variants: list(string) = []")
    .SetDoNotOptimize()  // Each has an epoch counter of its own.
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
Padded batches of a finished snapshot's rows of similar length.

identity: What the snapshot has to hold; empty for anything.
by: The columns whose first dimensions count towards `batch_tokens`.
boundaries: For each boundary, a width for each of `by`. May be empty.
empty_variants: As for DatabufReaderDataset.
)doc");

// tf.data builds a dataset again for every iterator. They all share one plan.
struct SharedPlan {
  Mutex mutex;
  std::optional<BucketPlan> plan ABSL_GUARDED_BY(mutex);  // Never changes once it is set.
};

class BucketedDataset : public EpochDataset {
 public:
  using EpochDataset::EpochDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    TDB_RETURN_IF_ERROR(ParseArguments(ctx));
    shelf_ = Shelf::For(FileSystemFor(folder_), ExecutorFor(folder_), folder_);
    TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, OpenTable(Shelf::Check::kSomeFiles));
    identity_ = table->metadata().Identity();
    TDB_ASSIGN_OR_RETURN(gatherer_, Gatherer::Create(table->schema(), outputs_));
    TDB_RETURN_IF_ERROR(ExpectOutputs(gatherer_.dtypes()));
    TDB_ASSIGN_OR_RETURN(empty_batch_, EmptyBatch::Of(ctx->op_kernel().def()));
    TDB_RETURN_IF_ERROR(CheckLengthColumns(table->schema()));
    TDB_RETURN_IF_ERROR(FindOrMakePlan(*table));
    return ConfigureEpochs(
        ctx, table->metadata(),
        {plan_->StepsPerEpoch(num_shards_), plan_->positions_per_batch() * num_shards_,
         absl::StrCat(DescribePlan(), " and seed ", seed_),
         absl::StrCat("num_shards=", num_shards_)});
  }

 protected:
  absl::StatusOr<std::unique_ptr<Pass>> StartPass(int64_t epoch) const override {
    TDB_ASSIGN_OR_RETURN(std::shared_ptr<Table> table, OpenTable(Shelf::Check::kEveryFile));
    return std::make_unique<BucketedPass>(*this, std::move(table), epoch);
  }

 private:
  class BucketedPass : public Pass {
   public:
    BucketedPass(const BucketedDataset& dataset, std::shared_ptr<Table> table, int64_t epoch)
        : dataset_(dataset), table_(std::move(table)), epoch_(epoch) {}

    absl::StatusOr<bool> Next(tf::Allocator* allocator, int64_t* position,
                              std::vector<tf::Tensor>* out) override {
      if (*position < 0 || *position >= dataset_.plan_->end_position()) return false;
      const BucketPlan::Step step = dataset_.plan_->StepAt(
          dataset_.seed_, epoch_, *position, dataset_.shard_index_, dataset_.num_shards_);
      *position = step.next_position;
      TDB_RETURN_IF_ERROR(dataset_.Gather(*table_, step, allocator, out));
      if (step.rows.empty()) dataset_.empty_batch_.Complete(out);
      return true;
    }

   private:
    const BucketedDataset& dataset_;
    const std::shared_ptr<Table> table_;
    const int64_t epoch_;
  };

  absl::Status ParseArguments(tf::OpKernelContext* ctx) {
    tf::tstring folder;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "folder", &folder));
    folder_ = folder;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "drop_long", &options_.drop_long));
    for (const auto& [name, value] : {std::pair{"batch_tokens", &options_.batch_tokens},
                                      {"seed", &seed_},
                                      {"shard_index", &shard_index_},
                                      {"num_shards", &num_shards_}}) {
      TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, name, value));
    }
    if (shard_index_ < 0 || shard_index_ >= num_shards_ || num_shards_ > BucketPlan::kMaxShards) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Expected 0 <= shard_index < num_shards <= ", BucketPlan::kMaxShards,
          ", but shard_index is ", shard_index_, " and num_shards is ", num_shards_, "."));
    }

    const tf::NodeDef& node = ctx->op_kernel().def();
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "identity", &identity_));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "by", &by_));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "boundaries", &options_.boundaries));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "columns", &table_options_.columns.emplace()));
    options_.num_columns = by_.size();
    for (const int column : *table_options_.columns) {
      outputs_.push_back({column, OutputColumn::Form::kPadded});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Table>> OpenTable(Shelf::Check check) const {
    return shelf_->Open(folder_, identity_, table_options_, check);
  }

  absl::Status CheckLengthColumns(const Schema& schema) const {
    for (const int column : by_) {
      if (column < 0 || column >= schema.size() || !schema[column].shape.has_value() ||
          schema[column].shape->empty()) {
        return absl::InvalidArgumentError(
            absl::StrCat("Snapshot ", folder_, " has no column ", column, " with a length."));
      }
    }
    return absl::OkStatus();
  }

  absl::Status FindOrMakePlan(Table& table) {
    shared_ = SharedByName<SharedPlan>(absl::StrCat(DescribePlan(), options_.drop_long, folder_));
    MutexLock lock(shared_->mutex);
    if (!shared_->plan.has_value()) {
      const auto read = [&](int index, int64_t first_row, absl::Span<int64_t> lengths) {
        return table.Lengths(by_[index], first_row, lengths);
      };
      TDB_ASSIGN_OR_RETURN(shared_->plan, BucketPlan::Create(table.rows(), read, options_));
      if (const int64_t dropped = shared_->plan->num_dropped(); dropped > 0) {
        LOG(WARNING) << "Snapshot " << folder_ << ": bucketed() leaves out " << dropped << " of "
                     << table.rows() << " rows, which are too long.";
      }
    }
    plan_ = &*shared_->plan;
    return absl::OkStatus();
  }

  std::string DescribePlan() const {
    std::string plan =
        absl::StrCat("snapshot ", identity_, " in batches of ", options_.batch_tokens,
                     " tokens by columns ", absl::StrJoin(by_, ","));
    if (options_.boundaries.empty()) return plan;
    uint64_t digest = 0;  // The boundaries themselves could make a checkpoint large.
    for (const int64_t width : options_.boundaries) digest = Derive(digest, width);
    return absl::StrCat(plan, " with boundaries #", absl::Hex(digest));
  }

  absl::Status Gather(Table& table, const BucketPlan::Step& step, tf::Allocator* allocator,
                      std::vector<tf::Tensor>* out) const {
    if (!step.boundary.has_value()) return gatherer_.Gather(table, step.rows, allocator, out);
    std::vector<OutputColumn> outputs = outputs_;
    for (OutputColumn& output : outputs) {
      const auto by = std::find(by_.begin(), by_.end(), output.column);
      if (by == by_.end()) continue;
      output.padded_shape = table.schema()[output.column].shape;
      int64_t& length = output.padded_shape->front();
      if (length < 0) length = (*step.boundary)[by - by_.begin()];
    }
    TDB_ASSIGN_OR_RETURN(const Gatherer padded, Gatherer::Create(table.schema(), outputs));
    return padded.Gather(table, step.rows, allocator, out);
  }

  std::string folder_;
  std::string identity_;
  std::vector<int> by_;
  BucketOptions options_;
  int64_t seed_ = 0;
  int64_t shard_index_ = 0;
  int64_t num_shards_ = 1;
  std::vector<OutputColumn> outputs_;
  TableOptions table_options_;
  std::shared_ptr<Shelf> shelf_;
  Gatherer gatherer_;
  EmptyBatch empty_batch_;
  std::shared_ptr<SharedPlan> shared_;
  const BucketPlan* plan_ = nullptr;  // In `shared_`.
};

REGISTER_KERNEL_BUILDER(Name("DatabufBucketedDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<BucketedDataset>);

}  // namespace
}  // namespace tf_databuf
