// A dataset that gives each element of its input a key for stateless random ops.

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/file_system.h"
#include "kernels/core/mutex.h"
#include "kernels/core/random.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"
#include "kernels/position/repeats.h"
#include "kernels/position/roles.h"
#include "kernels/snapshot/iterator_state.h"
#include "kernels/snapshot/op_recipe.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

constexpr char kCounterAttr[] = "_epoch_counter";

REGISTER_OP("DatabufRandomKeysDataset")
    .Input("input_dataset: variant")
    .Input("seed: int64")
    .Output("handle: variant")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"(The input's elements, each with a Philox key (uint64, [1]) as its last component.

The key follows from `seed`, the epoch and the element's position. Each iterator takes the next
epoch with its first element.)");

class KeysDataset : public RecipeDataset, public CountsEpochs {
 public:
  using RecipeDataset::RecipeDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    // The recipe keeps the input alive.
    TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(0), &input_));
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "seed", &seed_));
    std::string name;
    if (!tf::TryGetNodeAttr(ctx->op_kernel().def(), kCounterAttr, &name)) name = UniqueName();
    counter_ = SharedByName<Counter>(name);
    recipe_.set_private_attr(kCounterAttr, name);
    tf::DataTypeVector dtypes = input_->output_dtypes();
    dtypes.push_back(tf::DT_UINT64);
    return ExpectOutputs(dtypes);
  }

  int64_t CardinalityInternal(data::CardinalityOptions options) const override {
    return input_->Cardinality(options);
  }
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    inputs->push_back(input_);
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return input_->CheckExternalState(); }

  int64_t next_epoch() const override { return counter_->next; }
  void set_next_epoch(int64_t epoch) const override {
    counter_->next = epoch;
    counter_->awaits_restore = false;
  }
  std::shared_ptr<void> KeepCounter() const override { return counter_->keepers; }

 protected:
  std::unique_ptr<data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override {
    return std::make_unique<Iterator>(Iterator::Params{this, prefix + "::DatabufRandomKeys"});
  }

 private:
  struct Counter {
    std::atomic<int64_t> next{0};
    std::atomic<bool> awaits_restore{false};
    const std::shared_ptr<void> keepers = std::make_shared<char>();  // Counts them.
  };

  class Iterator : public data::DatasetIterator<KeysDataset> {
   public:
    using DatasetIterator::DatasetIterator;

    bool SymbolicCheckpointCompatible() const override { return true; }

    absl::Status Initialize(data::IteratorContext* ctx) override {
      if (ctx->is_restoring()) dataset()->counter_->awaits_restore = true;
      return dataset()->input_->MakeIterator(ctx, this, prefix(), &input_);
    }

   protected:
    std::shared_ptr<data::model::Node> CreateNode(data::IteratorContext* ctx,
                                                  data::model::Node::Args args) const override {
      return data::model::MakeKnownRatioNode(std::move(args), /*ratio=*/1);
    }

    absl::Status GetNextInternal(data::IteratorContext* ctx, std::vector<tf::Tensor>* element,
                                 bool* end) override {
      MutexLock lock(mutex_);
      if (epoch_ < 0) epoch_ = dataset()->TakeEpoch(*this);
      TDB_RETURN_IF_ERROR(input_->GetNext(ctx, element, end));
      if (*end) return absl::OkStatus();
      element->emplace_back(ctx->allocator({}), tf::DT_UINT64, tf::TensorShape({1}));
      element->back().flat<uint64_t>()(0) = Derive(Derive(dataset()->seed_, epoch_), position_++);
      return absl::OkStatus();
    }

    absl::Status SaveInternal(data::SerializationContext* ctx,
                              data::IteratorStateWriter* writer) override {
      MutexLock lock(mutex_);
      StateWriter state(writer, prefix());
      state.Put("seed", dataset()->seed_);
      state.Put("epoch", epoch_);
      state.Put("position", position_);
      state.Put("counter", dataset()->next_epoch());
      TDB_RETURN_IF_ERROR(state.status());
      return SaveInput(ctx, writer, input_);  // Also once it has ended: it may count epochs too.
    }

    absl::Status RestoreInternal(data::IteratorContext* ctx,
                                 data::IteratorStateReader* reader) override {
      MutexLock lock(mutex_);
      StateReader state(reader, prefix());
      const int64_t seed = state.Integer("seed"), epoch = state.Integer("epoch");
      const int64_t position = state.Integer("position"), counter = state.Integer("counter");
      TDB_RETURN_IF_ERROR(state.status());
      if (seed != dataset()->seed_) {
        return absl::FailedPreconditionError(absl::StrCat(
            "random_map: the checkpoint has the seed ", seed, ", and this dataset has ",
            dataset()->seed_, ". Restore it into the pipeline that saved it."));
      }
      if (epoch < -1 || counter < 0) {
        return absl::DataLossError("random_map: the checkpoint holds an impossible epoch.");
      }
      epoch_ = epoch;
      position_ = position;
      dataset()->set_next_epoch(counter);
      return RestoreInput(ctx, reader, input_);
    }

   private:
    Mutex mutex_;
    std::unique_ptr<data::IteratorBase> input_;
    int64_t epoch_ ABSL_GUARDED_BY(mutex_) = -1;
    uint64_t position_ ABSL_GUARDED_BY(mutex_) = 0;
  };

  // batch() and others save nothing of an input that has ended, so a plain checkpoint may lack the
  // counter. The passes of a later repeat() then tell the epoch, as they do for a reader.
  int64_t TakeEpoch(const data::IteratorBase& iterator) const {
    const bool is_lost =
        counter_->awaits_restore.exchange(false) && counter_->keepers.use_count() == 1;
    const PassesBefore passes = CountPassesBefore(iterator, is_lost);
    if (is_lost && passes.at_least > 0) counter_->next = passes.at_least;
    int64_t next = counter_->next, epoch = 0;
    do {
      epoch = std::max(next, passes.at_least);
    } while (!counter_->next.compare_exchange_weak(next, epoch + 1));
    if (is_lost && (epoch == 0 || !passes.is_exact)) {
      LOG(WARNING) << "The checkpoint has no epoch counter for random_map, because a later stage "
                   << "such as batch() had dropped its ended input. It goes on with epoch " << epoch
                   << ", whose draws it may have had before. Apply it after batch(), or repeat() "
                   << "the dataset.";
    }
    return epoch;
  }

  data::DatasetBase* input_ = nullptr;
  int64_t seed_ = 0;
  std::shared_ptr<Counter> counter_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufRandomKeysDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<KeysDataset>);

}  // namespace
}  // namespace tf_databuf
