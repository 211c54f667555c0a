// A dataset whose every new iterator takes the next epoch, from a counter that tf.data's copies of
// it share.

#ifndef KERNELS_READING_COUNTING_DATASET_H_
#define KERNELS_READING_COUNTING_DATASET_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "kernels/position/roles.h"
#include "kernels/snapshot/op_recipe.h"

namespace tf_databuf {

class CountingDataset : public RecipeDataset, public CountsEpochs {
 public:
  static constexpr int64_t kMaxEpoch = int64_t{1} << 48;

  explicit CountingDataset(tensorflow::OpKernelContext* ctx);

  int64_t next_epoch() const override { return counter_->next; }
  void set_next_epoch(int64_t epoch) const override;
  std::shared_ptr<void> KeepCounter() const override { return counter_->keepers; }

 protected:
  // For an iterator that is made to be restored, which ends in set_next_epoch() if it has a state.
  void AwaitRestore() const { counter_->awaits_restore = true; }

  // Takes that many epochs, and gives the first. Calls `warn` with it if it is only a guess.
  int64_t TakeEpochs(int64_t epochs, const tensorflow::data::IteratorBase* iterator,
                     absl::FunctionRef<void(int64_t)> warn) const;

  // An endless iterator has come to this epoch, so no other is to take it.
  void Reach(int64_t epoch) const;

 private:
  struct Counter {
    std::atomic<int64_t> next{0};
    std::atomic<bool> awaits_restore{false};
    const std::shared_ptr<void> keepers = std::make_shared<char>();  // Counts them.
  };

  std::shared_ptr<Counter> counter_;
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_COUNTING_DATASET_H_
