// What every source over a snapshot shares: epochs, checkpoints and dynamic sharding.

#ifndef KERNELS_READING_EPOCH_DATASET_H_
#define KERNELS_READING_EPOCH_DATASET_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/reading/counting_dataset.h"
#include "kernels/reading/reading.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// A source whose place is an epoch and a position in it. Its op needs the scalar int64 inputs
// `epoch` (the first, or -1 to take it from the dataset's counter) and `num_epochs` (-1: no end).
// Its kernel is a RecipeDatasetOp; a subclass's Configure() ends by calling ConfigureEpochs().
class EpochDataset : public CountingDataset {
 public:
  // Where an iterator stands.
  struct Bookmark {
    int64_t epoch = -1;  // Taken at the first element.
    int64_t epochs_done = 0;
    int64_t position = 0;
  };
  class Cursor;

  using CountingDataset::CountingDataset;

  const Reading& reading() const { return reading_; }
  Bookmark start() const { return {-1, start_.epochs_done, start_.position}; }

  // To be told where a consumer has got to, so that no new iterator repeats an endless one's epoch.
  void NoteProgress(const Bookmark& bookmark) const;

  // Whether an iterator can go on from what was saved: its plan's description, its bookmark and the
  // epoch counter. `what` starts the message: "The checkpoint".
  absl::Status CheckSaved(absl::string_view what, const std::string& order,
                          const Bookmark& bookmark, int64_t counter) const;

  int64_t CardinalityInternal(tensorflow::data::CardinalityOptions options) const override;
  absl::Status MakeSplitProviders(
      std::vector<std::unique_ptr<tensorflow::data::SplitProvider>>* providers) const override;
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return absl::OkStatus(); }

 protected:
  // Takes the reading's `empty_batch` from the op. Iterators begin after `start` rows.
  absl::Status ConfigureEpochs(tensorflow::OpKernelContext* ctx, Reading reading,
                               int64_t start = 0);

  // What checkpoints know its iterators by.
  virtual absl::string_view IteratorName() const;

  std::unique_ptr<tensorflow::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override;

 private:
  class Iterator;
  class Splits;
  struct Place {
    int64_t epochs_done = 0;
    int64_t position = 0;
  };

  int64_t TakeFirstEpoch(const tensorflow::data::IteratorBase* iterator = nullptr) const;
  bool HasEpoch(int64_t epochs_done) const;

  // How many steps come from `place` on, or kInfiniteCardinality.
  int64_t StepsFrom(Place place) const;

  // The start of the epoch in which the step that many on lies, unless that is `place` itself.
  // Leaves in `*steps` how many are left from there. Requires that epochs have steps.
  Place EpochsOn(Place place, int64_t* steps) const;

  const Plan& plan() const { return *reading_.plan; }

  Reading reading_;
  int64_t steps_per_epoch_ = 0;
  std::string grouping_;
  Place start_;
  int64_t first_epoch_ = -1;
  int64_t num_epochs_ = 1;
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_EPOCH_DATASET_H_
