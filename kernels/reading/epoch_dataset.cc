#include "kernels/reading/epoch_dataset.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "kernels/reading/retries.h"
#include "kernels/snapshot/iterator_state.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

// Whether no stage after an iterator with this prefix holds elements.
bool IsBare(absl::string_view prefix) {
  const std::vector<absl::string_view> stages = absl::StrSplit(prefix, "::");
  return std::all_of(stages.begin(), stages.end() - 1, [](absl::string_view stage) {
    return stage == "Iterator" || stage == "Root" || stage == "Model" || stage == "Map" ||
           stage == "MaxIntraOpParallelism" || stage == "PrivateThreadPool";
  });
}

}  // namespace

// Deals out the steps to tf.data service's workers, as (epoch, position).
class EpochDataset::Splits : public data::SplitProvider {
 public:
  explicit Splits(const EpochDataset& dataset) : dataset_(dataset) { dataset_.Ref(); }
  ~Splits() override { dataset_.Unref(); }

  absl::Status GetNext(tf::Tensor* split, bool* end_of_splits) override {
    MutexLock lock(mutex_);
    *end_of_splits = dealt_ == dataset_.StepsFrom(dataset_.start_);
    if (*end_of_splits) return absl::OkStatus();
    if (dealt_ == 0) first_epoch_ = dataset_.TakeFirstEpoch();
    int64_t steps = dealt_;
    const Place place = dataset_.EpochsOn(dataset_.start_, &steps);
    *split = tf::Tensor(tf::DT_INT64, {2});
    split->vec<int64_t>()(0) = first_epoch_ + place.epochs_done;
    split->vec<int64_t>()(1) = dataset_.plan().Advance(place.position, steps);
    ++dealt_;
    return absl::OkStatus();
  }

  absl::Status Reset() override {
    MutexLock lock(mutex_);
    dealt_ = 0;
    return absl::OkStatus();
  }

  absl::Status Save(std::function<std::string(std::string)> full_name,
                    data::IteratorStateWriter* writer) override {
    MutexLock lock(mutex_);
    TDB_RETURN_IF_ERROR(writer->WriteScalar(full_name("version"), kIteratorStateVersion));
    TDB_RETURN_IF_ERROR(writer->WriteScalar(full_name("first_epoch"), first_epoch_));
    return writer->WriteScalar(full_name("dealt"), dealt_);
  }

  absl::Status Restore(std::function<std::string(std::string)> full_name,
                       data::IteratorStateReader* reader) override {
    MutexLock lock(mutex_);
    int64_t version = 0;
    TDB_RETURN_IF_ERROR(reader->ReadScalar(full_name("version"), &version));
    TDB_RETURN_IF_ERROR(CheckFormatVersion("The checkpoint", version, kIteratorStateVersion));
    TDB_RETURN_IF_ERROR(reader->ReadScalar(full_name("first_epoch"), &first_epoch_));
    return reader->ReadScalar(full_name("dealt"), &dealt_);
  }

 private:
  const EpochDataset& dataset_;
  Mutex mutex_;
  int64_t first_epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t dealt_ ABSL_GUARDED_BY(mutex_) = 0;
};

class EpochDataset::Iterator : public data::DatasetIterator<EpochDataset> {
 public:
  using DatasetIterator::DatasetIterator;

  bool SymbolicCheckpointCompatible() const override { return true; }

  absl::Status Initialize(data::IteratorContext* ctx) override {
    if (!ctx->split_providers().empty()) splits_ = ctx->split_providers()[0];
    if (ctx->is_restoring()) dataset()->AwaitRestore();
    return absl::OkStatus();
  }

 protected:
  std::shared_ptr<data::model::Node> CreateNode(data::IteratorContext* ctx,
                                                data::model::Node::Args args) const override {
    return data::model::MakeSourceNode(std::move(args));
  }

  absl::Status GetNextInternal(data::IteratorContext* ctx, std::vector<tf::Tensor>* out,
                               bool* end) override {
    MutexLock lock(mutex_);
    *end = false;
    const absl::StatusOr<bool> produced = splits_ ? NextSplit(ctx, out) : NextInOrder(ctx, out);
    if (!produced.ok()) out->clear();
    TDB_RETURN_IF_ERROR(produced.status());
    *end = !*produced;
    return absl::OkStatus();
  }

  absl::Status SkipInternal(data::IteratorContext* ctx, int wanted, bool* end,
                            int* skipped) override {
    if (splits_ != nullptr) return DatasetIterator::SkipInternal(ctx, wanted, end, skipped);
    MutexLock lock(mutex_);
    const Place from{epochs_done_, position_};
    const int64_t left = failed_ ? 0 : dataset()->StepsFrom(from);
    int64_t steps = left < 0 ? wanted : std::min<int64_t>(wanted, left);
    *end = steps < wanted;
    *skipped = std::max<int64_t>(steps, 0);
    if (steps <= 0) return absl::OkStatus();
    retries_.Reset();
    MoveTo(dataset()->EpochsOn(from, &steps));
    if (steps == 0) return absl::OkStatus();
    absl::Status status = pass_ == nullptr ? StartPass() : absl::OkStatus();
    if (status.ok()) status = pass_->Skip(steps, &position_);
    if (!status.ok()) MoveTo(from);  // It is asked for as many again.
    return status;
  }

  absl::Status SaveInternal(data::SerializationContext* ctx,
                            data::IteratorStateWriter* writer) override {
    MutexLock lock(mutex_);
    StateWriter state(writer, prefix());
    state.Put("order", dataset()->plan().Describe(position_));
    state.Put("grouping", dataset()->grouping_);
    state.Put("buffered", !ctx->symbolic_checkpoint() && !IsBare(prefix()));
    state.Put("epoch", epoch_);
    state.Put("epochs_done", epochs_done_);
    state.Put("position", position_);
    state.Put("counter", dataset()->next_epoch());
    if (holds_split_) state.Put("holds_split", 1);
    if (splits_ != nullptr) TDB_RETURN_IF_ERROR(splits_->Save(SplitNames(), writer));
    return state.status();
  }

  absl::Status RestoreInternal(data::IteratorContext* ctx,
                               data::IteratorStateReader* reader) override {
    MutexLock lock(mutex_);
    StateReader state(reader, prefix());
    const std::string order = state.Text("order"), grouping = state.Text("grouping");
    const bool buffered = state.Integer("buffered");
    const int64_t epoch = state.Integer("epoch"), epochs_done = state.Integer("epochs_done");
    const int64_t position = state.Integer("position"), counter = state.Integer("counter");
    const bool holds_split = state.IntegerOrZero("holds_split");
    TDB_RETURN_IF_ERROR(state.status());

    if (epoch < -1 || epochs_done < 0 || position < 0 || counter < 0) {
      return absl::DataLossError("The checkpoint holds an impossible position.");
    }
    const std::string& own = dataset()->plan().Describe(position);
    const RowSource& source = *dataset()->reading_.source;
    if (order != own &&
        order != absl::StrReplaceAll(own, {{source.identity, source.former_identity}})) {
      const std::string remedy = dataset()->plan().Remedy(position);
      return absl::FailedPreconditionError(
          absl::StrCat("The checkpoint is of other data or another order: it read ", order,
                       ", and this iterator reads ", own, remedy.empty() ? "." : ". ", remedy));
    }
    if (grouping != dataset()->grouping_ && buffered) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The checkpoint was saved with ", grouping, ", and this iterator has ",
          dataset()->grouping_,
          ". It may hold old batches that later stages had buffered. To change these, save the "
          "reader alone, or set options.experimental_symbolic_checkpoint = True."));
    }
    std::tie(epoch_, epochs_done_, position_) = std::tie(epoch, epochs_done, position);
    dataset()->set_next_epoch(counter);
    holds_split_ = holds_split;
    failed_ = false;
    retries_.Reset();
    pass_.reset();
    return splits_ != nullptr ? splits_->Restore(SplitNames(), reader) : absl::OkStatus();
  }

 private:
  absl::StatusOr<bool> NextInOrder(data::IteratorContext* ctx, std::vector<tf::Tensor>* out)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!failed_ && dataset()->steps_per_epoch_ > 0 && dataset()->HasEpoch(epochs_done_)) {
      MoveTo({epochs_done_, position_});
      TDB_ASSIGN_OR_RETURN(const bool produced, BatchRows(ctx, out));
      if (produced) return true;
      MoveTo({epochs_done_ + 1, 0});
    }
    return false;
  }

  // Takes the first epoch from the counter, unless that has been done.
  void MoveTo(Place place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (epoch_ < 0) epoch_ = dataset()->TakeFirstEpoch(this) + epochs_done_;
    position_ = place.position;
    if (place.epochs_done == epochs_done_) return;
    pass_.reset();
    epoch_ += place.epochs_done - epochs_done_;
    epochs_done_ = place.epochs_done;
    if (dataset()->num_epochs_ < 0) dataset()->Reach(epoch_);
  }

  absl::StatusOr<bool> NextSplit(data::IteratorContext* ctx, std::vector<tf::Tensor>* out)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!holds_split_) {
      tf::Tensor split;
      bool end = failed_;
      if (!end) TDB_RETURN_IF_ERROR(splits_->GetNext(&split, &end));
      if (end) return false;
      if (split.dtype() != tf::DT_INT64 || split.NumElements() != 2) {
        return absl::InvalidArgumentError(absl::StrCat(prefix(), " got another source's split."));
      }
      const auto place = split.flat<int64_t>();
      if (std::exchange(epoch_, place(0)) != place(0)) pass_.reset();
      position_ = place(1);
    }
    absl::StatusOr<bool> produced = BatchRows(ctx, out);
    holds_split_ = retries_.retrying();
    return produced;
  }

  absl::StatusOr<bool> BatchRows(data::IteratorContext* ctx, std::vector<tf::Tensor>* out)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // A retry opens the snapshot anew: a mapping that has failed stays so.
    if (pass_ == nullptr || retries_.retrying()) {
      if (const absl::Status status = StartPass(); pass_ == nullptr) {
        failed_ = !retries_.TryAgain(status);
        return failed_ ? status : WithMeaning(Meaning::kPositionKept, status);
      }
    }
    const int64_t before = position_;
    absl::StatusOr<bool> produced = pass_->Next(ctx->allocator({}), &position_, out);
    if (!retries_.TryAgain(produced.status())) return produced;
    position_ = before;
    return WithMeaning(Meaning::kPositionKept, produced.status());
  }

  // If it fails, the last pass stays.
  absl::Status StartPass() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    TDB_ASSIGN_OR_RETURN(pass_, Pass::Start(dataset()->reading_, epoch_));
    return absl::OkStatus();
  }

  std::function<std::string(std::string)> SplitNames() const {
    return [this](const std::string& name) { return full_name("splits_" + name); };
  }

  std::shared_ptr<data::SplitProvider> splits_;
  Mutex mutex_;
  std::unique_ptr<Pass> pass_ ABSL_GUARDED_BY(mutex_);
  int64_t epoch_ ABSL_GUARDED_BY(mutex_) = -1;  // Taken at the first element.
  int64_t epochs_done_ ABSL_GUARDED_BY(mutex_) = dataset()->start_.epochs_done;
  int64_t position_ ABSL_GUARDED_BY(mutex_) = dataset()->start_.position;
  Retries retries_ ABSL_GUARDED_BY(mutex_){prefix()};
  bool holds_split_ ABSL_GUARDED_BY(mutex_) =
      false;                                     // The position is that of a split that failed.
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;  // The pass could not start, and was given up.
};

absl::Status EpochDataset::ConfigureEpochs(tf::OpKernelContext* ctx, Reading reading,
                                           int64_t start) {
  reading_ = std::move(reading);
  TDB_RETURN_IF_ERROR(ExpectOutputs(reading_.dtypes()));
  TDB_ASSIGN_OR_RETURN(reading_.empty_batch, EmptyBatch::Of(ctx->op_kernel().def()));
  steps_per_epoch_ = plan().StepsFrom(0);
  grouping_ = plan().grouping();
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "epoch", &first_epoch_));
  TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "num_epochs", &num_epochs_));
  if (std::min(first_epoch_, num_epochs_) < -1 || std::max(first_epoch_, num_epochs_) > kMaxEpoch) {
    return absl::InvalidArgumentError("epoch and num_epochs must be between 0 and 2^48.");
  }
  const int64_t rows = plan().Advance(0, steps_per_epoch_);  // Those that an epoch hands out.
  if (start > 0 && rows > 0) start_ = {start / rows, start % rows};
  if (start < 0 || start_.epochs_done > kMaxEpoch ||
      (num_epochs_ >= 0 && start > static_cast<__int128_t>(num_epochs_) * rows)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "start=", start, " lies beyond the end: an epoch has ", rows, " rows, and num_epochs is ",
        num_epochs_, ". Pass more epochs, or num_epochs=None."));
  }
  return absl::OkStatus();
}

int64_t EpochDataset::TakeFirstEpoch(const data::IteratorBase* iterator) const {
  if (first_epoch_ >= 0) return first_epoch_;
  return TakeEpochs(std::max<int64_t>(num_epochs_, 1), iterator, [this](int64_t first) {
    LOG(WARNING) << "The checkpoint has no epoch counter for " << plan().Describe(0)
                 << ", because a later stage such as batch() had dropped its ended input. It "
                 << "goes on with epoch " << first << ", which it may have had before. Pass epoch= "
                 << "or num_epochs= to avoid this.";
  });
}

bool EpochDataset::HasEpoch(int64_t epochs_done) const {
  return num_epochs_ < 0 || epochs_done < num_epochs_;
}

int64_t EpochDataset::StepsFrom(Place place) const {
  if (steps_per_epoch_ == 0 || !HasEpoch(place.epochs_done)) return 0;
  const __int128_t steps =
      static_cast<__int128_t>(num_epochs_ - place.epochs_done - 1) * steps_per_epoch_ +
      plan().StepsFrom(place.position);
  return num_epochs_ < 0 || steps >> 63 != 0 ? data::kInfiniteCardinality
                                             : static_cast<int64_t>(steps);
}

EpochDataset::Place EpochDataset::EpochsOn(Place place, int64_t* steps) const {
  const int64_t later = *steps - plan().StepsFrom(place.position);
  if (later < 0) return place;
  *steps = later % steps_per_epoch_;
  return {place.epochs_done + 1 + later / steps_per_epoch_, 0};
}

int64_t EpochDataset::CardinalityInternal(data::CardinalityOptions options) const {
  return StepsFrom(start_);
}

absl::Status EpochDataset::MakeSplitProviders(
    std::vector<std::unique_ptr<data::SplitProvider>>* providers) const {
  providers->push_back(std::make_unique<Splits>(*this));
  return absl::OkStatus();
}

std::unique_ptr<data::IteratorBase> EpochDataset::MakeIteratorInternal(
    const std::string& prefix) const {
  return std::make_unique<Iterator>(
      Iterator::Params{this, absl::StrCat(prefix, "::", IteratorName())});
}

absl::string_view EpochDataset::IteratorName() const {
  return absl::StripSuffix(type_string(), "Dataset");
}

}  // namespace tf_databuf
