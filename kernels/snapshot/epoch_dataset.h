// What every source over a snapshot shares: epochs, checkpoints and dynamic sharding.

#ifndef KERNELS_SNAPSHOT_EPOCH_DATASET_H_
#define KERNELS_SNAPSHOT_EPOCH_DATASET_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/position/roles.h"
#include "kernels/snapshot/op_recipe.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// A source whose place is an epoch and a position in it. Its op needs the scalar int64 inputs
// `epoch` (the first, or -1 to take it from the dataset's counter) and `num_epochs` (-1: no end).
// Its kernel is a RecipeDatasetOp; a subclass's Configure() ends by calling ConfigureEpochs().
class EpochDataset : public RecipeDataset, public CountsEpochs {
 public:
  // One epoch, for one iterator.
  class Pass {
   public:
    virtual ~Pass() = default;

    // Appends the element at `*position` and moves past it, also when it then fails. False at the
    // end of the epoch. Has to cope with any position that is not negative.
    virtual absl::StatusOr<bool> Next(tensorflow::Allocator* allocator, int64_t* position,
                                      std::vector<tensorflow::Tensor>* out) = 0;
  };

  struct Steps {
    int64_t per_epoch = 0;
    int64_t positions_each = 1;  // Step i starts at position i * positions_each.

    // What decides the meaning of a position, in words. A checkpoint of another order is refused.
    std::string order;

    // How positions are grouped into elements and shared among workers, in words. A checkpoint may
    // differ in this only if no later stage can have saved elements in it.
    std::string grouping;
  };

  using RecipeDataset::RecipeDataset;

  int64_t CardinalityInternal(tensorflow::data::CardinalityOptions options) const override;
  absl::Status MakeSplitProviders(
      std::vector<std::unique_ptr<tensorflow::data::SplitProvider>>* providers) const override;
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return absl::OkStatus(); }

  int64_t next_epoch() const override { return counter_->next; }
  void set_next_epoch(int64_t epoch) const override;
  std::shared_ptr<void> KeepCounter() const override { return counter_->keepers; }

 protected:
  absl::Status ConfigureEpochs(tensorflow::OpKernelContext* ctx, const Metadata& snapshot,
                               Steps steps);

  // Called from any thread.
  virtual absl::StatusOr<std::unique_ptr<Pass>> StartPass(int64_t epoch) const = 0;

  std::unique_ptr<tensorflow::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override;

 private:
  class Iterator;
  class Splits;
  struct Counter {
    std::atomic<int64_t> next{0};
    std::atomic<bool> awaits_restore{false};
    const std::shared_ptr<void> keepers = std::make_shared<char>();  // Counts them.
  };

  int64_t TakeFirstEpoch(const tensorflow::data::IteratorBase* iterator = nullptr) const;
  bool HasEpoch(int64_t epochs_done) const;

  Steps steps_;
  std::string former_order_;  // With the snapshot's FormerIdentity().
  int64_t first_epoch_ = -1;
  int64_t num_epochs_ = 1;
  std::shared_ptr<Counter> counter_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_EPOCH_DATASET_H_
