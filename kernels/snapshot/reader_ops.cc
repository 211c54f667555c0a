// The ops behind Snapshot.dataset() and Snapshot.gather().

#include <algorithm>
#include <set>

#include "kernels/core/snapshot/epoch_order.h"
#include "kernels/core/snapshot/shelf.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/empty_batch.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/epoch_dataset.h"
#include "kernels/snapshot/gather.h"
#include "kernels/snapshot/stored_shards.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset_stateful_op_allowlist.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufReaderDataset")
    .Input("folder: string")
    .Input("stored_shard: int64")
    .Input("batch_size: int64")
    .Input("drop_remainder: bool")
    .Input("shuffle: bool")
    .Input("seed: int64")
    .Input("shuffle_window: int64")
    .Input("shard_index: int64")
    .Input("num_shards: int64")
    .Input("epoch: int64")
    .Input("num_epochs: int64")
    .Output("handle: variant")
    .Attr("identity: string")
    .Attr("columns: list(int)")
    .Attr("flat_columns: list(int)")
    .Attr("with_seeds: bool")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .Attr("empty_variants: list(string) = []")
    .SetDoNotOptimize()  // Each has an epoch counter of its own.
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
The rows of a finished snapshot.

stored_shard: -1, or the rank of the one shard on disk to read.
batch_size: 0 yields single rows.
identity: What the snapshot has to hold; empty for anything.
flat_columns: Those of `columns` that come as flat values and shapes instead of padded.
empty_variants: For each variant output, a serialized tensor that is its batch of no rows, or "".
)doc");

REGISTER_OP("DatabufGather")
    .Input("reader: variant")
    .Input("indices: int64")
    .Output("components: output_types")
    .Attr("output_types: list(type) >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("The element that a DatabufReaderDataset would make of the rows at `indices`.");

class ReaderDataset : public EpochDataset {
 public:
  using EpochDataset::EpochDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    TDB_RETURN_IF_ERROR(ParseArguments(ctx));
    const absl::Status status = Open(ctx);
    if (!status.ok() && stored_shard_ != -1) ++StoredShards::Of(folder_)->lost;
    return status;
  }

  absl::Status Open(tf::OpKernelContext* ctx) {
    shelf_ = Shelf::For(FileSystemFor(folder_), ExecutorFor(folder_), folder_);
    TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, OpenTable(Shelf::Check::kSomeFiles));
    identity_ = table->metadata().Identity();
    TDB_ASSIGN_OR_RETURN(gatherer_, Gatherer::Create(table->schema(), outputs_));
    tf::DataTypeVector dtypes = gatherer_.dtypes();
    if (with_seeds_) dtypes.push_back(tf::DT_INT64);
    TDB_RETURN_IF_ERROR(ExpectOutputs(dtypes));
    TDB_ASSIGN_OR_RETURN(empty_batch_, EmptyBatch::Of(ctx->op_kernel().def()));

    rows_ = table->rows();
    if (stored_shard_ != -1) TDB_RETURN_IF_ERROR(FindStoredShard(*table));
    const EpochOrder order(options_, rows_, table->metadata().contents.bytes, /*epoch=*/0);
    table_options_.cache_bytes = std::max(table_options_.cache_bytes, order.CacheBytes());
    return ConfigureEpochs(ctx, table->metadata(),
                           {options_.StepsIn(rows_), options_.step_size(), DescribeOrder(),
                            absl::StrCat("batch_size=", batched_ ? options_.batch_size : 0,
                                         " and num_shards=", options_.num_shards)});
  }

  absl::Status Gather(absl::Span<const int64_t> rows, tf::Allocator* allocator,
                      std::vector<tf::Tensor>* out) const {
    TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, OpenTable(Shelf::Check::kSomeFiles));
    return Gather(*table, rows, allocator, out, Table::Numbering::kWritten);
  }

 protected:
  absl::StatusOr<std::unique_ptr<Pass>> StartPass(int64_t epoch) const override {
    // A reader_func opens every shard, and so would look at every file once for each.
    const auto check = stored_shard_ < 0 ? Shelf::Check::kEveryFile : Shelf::Check::kSomeFiles;
    TDB_ASSIGN_OR_RETURN(std::shared_ptr<Table> table, OpenTable(check));
    return std::make_unique<ReaderPass>(*this, std::move(table), epoch);
  }

 private:
  class ReaderPass : public Pass {
   public:
    ReaderPass(const ReaderDataset& dataset, std::shared_ptr<Table> table, int64_t epoch)
        : dataset_(dataset),
          table_(std::move(table)),
          order_(dataset.options_, dataset.rows_, table_->metadata().contents.bytes, epoch) {}

    absl::StatusOr<bool> Next(tf::Allocator* allocator, int64_t* position,
                              std::vector<tf::Tensor>* out) override {
      const bool whole = dataset_.stored_shard_ < 0;
      if (whole) {
        order_.LookAhead(*position, table_->prefetch_bytes(),
                         [this](RowRange rows) { table_->Prefetch(rows); });
      }
      if (!order_.Next(position, &rows_)) return false;
      if (!whole) {
        for (int64_t& row : rows_) row = dataset_.PlaceInStoredShard(row);
      }
      TDB_RETURN_IF_ERROR(
          dataset_.Gather(*table_, rows_, allocator, out,
                          whole ? Table::Numbering::kWritten : Table::Numbering::kStored));
      if (dataset_.with_seeds_) TDB_RETURN_IF_ERROR(AppendSeeds(allocator, out));
      return true;
    }

   private:
    absl::Status AppendSeeds(tf::Allocator* allocator, std::vector<tf::Tensor>* out) const {
      const int64_t shape[] = {static_cast<int64_t>(rows_.size()), 2};
      TDB_ASSIGN_OR_RETURN(
          out->emplace_back(),
          AllocateTensor(allocator, tf::DT_INT64,
                         absl::MakeSpan(shape).subspan(dataset_.batched_ ? 0 : 1)));
      auto seeds = out->back().flat<int64_t>();
      for (int64_t i = 0; i < seeds.size(); ++i) seeds(i) = order_.SeedOf(rows_[i / 2], i % 2);
      return absl::OkStatus();
    }

    const ReaderDataset& dataset_;
    const std::shared_ptr<Table> table_;
    EpochOrder order_;
    std::vector<int64_t> rows_;
  };

  absl::Status Gather(Table& table, absl::Span<const int64_t> rows, tf::Allocator* allocator,
                      std::vector<tf::Tensor>* out, Table::Numbering numbering) const {
    TDB_RETURN_IF_ERROR(gatherer_.Gather(table, rows, allocator, out, numbering));
    if (rows.empty()) empty_batch_.Complete(out);
    return absl::OkStatus();
  }

  absl::Status ParseArguments(tf::OpKernelContext* ctx) {
    tf::tstring folder;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "folder", &folder));
    folder_ = folder;
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "drop_remainder", &options_.drop_remainder));
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "shuffle", &options_.shuffle));
    for (const auto& [name, value] : {std::pair{"stored_shard", &stored_shard_},
                                      {"batch_size", &options_.batch_size},
                                      {"seed", &options_.seed},
                                      {"shuffle_window", &options_.window_bytes},
                                      {"shard_index", &options_.shard_index},
                                      {"num_shards", &options_.num_shards}}) {
      TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, name, value));
    }
    batched_ = options_.batch_size != 0;
    if (!batched_) options_.batch_size = 1;
    TDB_RETURN_IF_ERROR(options_.Validate());

    const tf::NodeDef& node = ctx->op_kernel().def();
    std::vector<int> flat;
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "identity", &identity_));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "with_seeds", &with_seeds_));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "flat_columns", &flat));
    TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "columns", &table_options_.columns.emplace()));
    const std::set<int> flat_set(flat.begin(), flat.end());
    for (const int column : *table_options_.columns) {
      using Form = OutputColumn::Form;
      const bool is_flat = flat_set.count(column) > 0;
      outputs_.push_back({column, !batched_ ? Form::kSingle
                                  : is_flat ? Form::kFlat
                                            : Form::kPadded});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Table>> OpenTable(Shelf::Check check) const {
    return shelf_->Open(folder_, identity_, table_options_, check);
  }

  absl::Status FindStoredShard(Table& table) {
    TDB_ASSIGN_OR_RETURN(ranges_, table.RowsOfShard(stored_shard_));
    rows_ = 0;
    for (const RowRange& range : ranges_) range_ends_.push_back(rows_ += range.count);
    return absl::OkStatus();
  }

  int64_t PlaceInStoredShard(int64_t row) const {
    const auto end = std::upper_bound(range_ends_.begin(), range_ends_.end(), row);
    const RowRange& range = ranges_[end - range_ends_.begin()];
    return range.first + range.count - (*end - row);
  }

  std::string DescribeOrder() const {
    std::string order = absl::StrCat("snapshot ", identity_);
    if (stored_shard_ >= 0) absl::StrAppend(&order, ", ", rows_, " rows of shard ", stored_shard_);
    absl::StrAppend(&order, options_.shuffle ? " shuffled" : " in order");
    if (options_.shuffle || with_seeds_) absl::StrAppend(&order, " with seed ", options_.seed);
    if (options_.shuffle && options_.window_bytes > 0) {
      absl::StrAppend(&order, " in windows of ", options_.window_bytes, " bytes");
    }
    return order;
  }

  std::string folder_;
  std::string identity_;
  ReadOptions options_;
  bool batched_ = false;
  bool with_seeds_ = false;
  std::vector<OutputColumn> outputs_;
  TableOptions table_options_;
  std::shared_ptr<Shelf> shelf_;
  Gatherer gatherer_;
  EmptyBatch empty_batch_;
  int64_t rows_ = 0;

  int64_t stored_shard_ = -1;
  std::vector<RowRange> ranges_;
  std::vector<int64_t> range_ends_;
};

class GatherOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    data::DatasetBase* dataset = nullptr;
    OP_REQUIRES_OK(ctx, data::GetDatasetFromVariantTensor(ctx->input(0), &dataset));
    const auto* reader = dynamic_cast<const ReaderDataset*>(dataset);
    const tf::Tensor& indices = ctx->input(1);
    OP_REQUIRES(ctx, reader != nullptr && indices.dims() <= 1,
                absl::InvalidArgumentError("gather takes a reader and a vector of indices."));
    std::vector<tf::Tensor> tensors;
    const absl::Span<const int64_t> rows(static_cast<int64_t*>(indices.data()),
                                         indices.NumElements());
    OP_REQUIRES_OK(ctx, reader->Gather(rows, ctx->get_allocator({}), &tensors));
    OP_REQUIRES(ctx,
                reader->output_dtypes() == output_types() &&
                    static_cast<int>(tensors.size()) == num_outputs(),
                absl::InvalidArgumentError("output_types are not the reader's."));
    for (int i = 0; i < num_outputs(); ++i) ctx->set_output(i, std::move(tensors[i]));
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufReaderDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<ReaderDataset>);
REGISTER_KERNEL_BUILDER(Name("DatabufGather").Device(tf::DEVICE_CPU), GatherOp);
ALLOW_STATEFUL_OP_FOR_DATASET_FUNCTIONS("DatabufGather");

}  // namespace
}  // namespace tf_databuf
