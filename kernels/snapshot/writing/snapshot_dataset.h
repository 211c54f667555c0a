// The dataset behind tdb.snapshot and tdb.legacy_snapshot: everything that its iterators share.

#ifndef KERNELS_SNAPSHOT_WRITING_SNAPSHOT_DATASET_H_
#define KERNELS_SNAPSHOT_WRITING_SNAPSHOT_DATASET_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/position/roles.h"
#include "kernels/reading/gather.h"
#include "kernels/snapshot/op_recipe.h"
#include "kernels/snapshot/writing/destination.h"
#include "tensorflow/core/data/captured_function.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Null for a function that was not given.
struct SnapshotFunctions {
  std::shared_ptr<tensorflow::data::FunctionMetadata> reader_func;
  std::shared_ptr<tensorflow::data::FunctionMetadata> shard_func;
};

// Immutable once it is configured.
class SnapshotDataset : public RecipeDataset, public StoresInput {
 public:
  using RecipeDataset::RecipeDataset;

  absl::Status Configure(tensorflow::OpKernelContext* ctx, const SnapshotFunctions& functions);

  // Null if the snapshot is not finished. One of another element spec is an error.
  absl::StatusOr<std::shared_ptr<Table>> FindFinished(const Location& location) const;

  // Sets `table` if the answer is to read.
  absl::StatusOr<Policy::Action> Decide(const Location& location,
                                        std::shared_ptr<Table>* table) const;

  absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> BeginWriting(const Location& location) const;
  absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> ResumeWriting(const Location& location,
                                                                    absl::string_view state) const;

  // Negative if it is unknown.
  int64_t ExpectedRows() const;

  // Whether the input yields whole batches, as CellViewer::ViewBatch() takes them.
  bool takes_batches() const { return takes_batches_; }

  const Destination& destination() const { return destination_; }
  const Schema& schema() const { return description_.schema; }
  const DatasetBase& input() const { return *input_; }
  const Policy& policy() const { return destination_.policy(); }
  const Gatherer& gatherer() const { return gatherer_; }
  const tensorflow::DataTypeVector& row_dtypes() const { return output_dtypes(); }
  int64_t batch_size() const { return batch_size_; }  // 0 for single rows.
  bool drop_remainder() const { return drop_remainder_; }
  tensorflow::data::CapturedFunction* reader_func() const { return reader_func_.get(); }
  tensorflow::data::CapturedFunction* shard_func() const { return shard_func_.get(); }
  const std::string& obstacle() const { return obstacle_; }  // To continuing a pass, or empty.

  bool IsStored(tensorflow::data::IteratorContext* ctx) const override;
  int64_t CardinalityInternal(tensorflow::data::CardinalityOptions options) const override;
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override;
  absl::Status CheckExternalState() const override;
  absl::Status MakeSplitProviders(
      std::vector<std::unique_ptr<tensorflow::data::SplitProvider>>* providers) const override;

 protected:
  absl::Status AsGraphDefInternal(tensorflow::data::SerializationContext* ctx,
                                  DatasetGraphDefBuilder* builder,
                                  tensorflow::Node** node) const override;
  std::unique_ptr<tensorflow::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override;

 private:
  absl::Status Describe(const tensorflow::NodeDef& node);
  absl::Status ConfigureBatches(tensorflow::OpKernelContext* ctx);
  absl::Status ConfigureKey(tensorflow::OpKernelContext* ctx);

  DatasetBase* input_ = nullptr;  // The recipe holds it.
  std::unique_ptr<tensorflow::data::CapturedFunction> reader_func_;
  std::unique_ptr<tensorflow::data::CapturedFunction> shard_func_;

  std::string obstacle_;

  bool takes_batches_ = false;
  Destination destination_;
  Metadata description_;  // The schema, the element spec and the labels.

  int64_t batch_size_ = 0;
  bool drop_remainder_ = false;
  Gatherer gatherer_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_SNAPSHOT_DATASET_H_
