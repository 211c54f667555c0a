#include "kernels/reading/counting_dataset.h"

#include <algorithm>
#include <string>

#include "kernels/core/file_system.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/position/repeats.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tf_databuf {

CountingDataset::CountingDataset(tensorflow::OpKernelContext* ctx) : RecipeDataset(ctx) {
  constexpr char kCounterAttr[] = "_epoch_counter";
  std::string name;
  if (!tensorflow::TryGetNodeAttr(ctx->op_kernel().def(), kCounterAttr, &name)) name = UniqueName();
  counter_ = SharedByName<Counter>(name);
  recipe_.set_private_attr(kCounterAttr, name);
}

void CountingDataset::set_next_epoch(int64_t epoch) const {
  counter_->next = std::min(epoch, kMaxEpoch);
  counter_->awaits_restore = false;
}

// A stage such as batch() saves nothing of an input that has ended, so a plain checkpoint may lose
// the counter. The count of repeat()'s passes survives, and makes up for it.
int64_t CountingDataset::TakeEpochs(int64_t epochs, const tensorflow::data::IteratorBase* iterator,
                                    absl::FunctionRef<void(int64_t)> warn) const {
  // It errs after zip() and concatenate(), which go on using the context of a restore.
  const bool is_lost =
      counter_->awaits_restore.exchange(false) && counter_->keepers.use_count() == 1;
  const PassesBefore passes = iterator ? CountPassesBefore(*iterator, is_lost) : PassesBefore();
  const int64_t least = std::min(passes.at_least, kMaxEpoch / epochs) * epochs;
  // The iterator that was restored into may have read ahead.
  if (is_lost && least > 0) counter_->next = least;
  int64_t next = counter_->next;
  while (!counter_->next.compare_exchange_weak(next, std::max(next, least) + epochs)) continue;
  const int64_t first = std::max(next, least);
  if (is_lost && (first == 0 || !passes.is_exact)) warn(first);
  return first;
}

void CountingDataset::Reach(int64_t epoch) const {
  if (counter_->next <= epoch) counter_->next = epoch + 1;
}

}  // namespace tf_databuf
