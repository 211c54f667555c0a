#include "kernels/position/epoch_counters.h"

#include <set>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "kernels/position/roles.h"
#include "kernels/position/saved_state.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

// Under these keys a stock iterator saves what its dataset shares among all of its iterators.
constexpr char kCounterKey[] = "epoch_num_random_samples";
constexpr char kFilledKey[] = "cache_completed";

// A stock generator gets to its count one draw at a time.
constexpr int64_t kMaxStockCount = int64_t{1} << 33;

// Breaks a save off at the value that is wanted, or after a few others: a buffer may follow.
class Glance : public SavedState {
 public:
  Glance(data::IteratorBase& iterator, absl::string_view key, int most) : key_(key), left_(most) {
    data::SerializationContext serialization = IgnoringExternalState();
    static_cast<data::Checkpointable&>(iterator).Save(&serialization, this).IgnoreError();
  }

  // Null if it did not come.
  const Entry* found() const {
    for (const auto& [name, entry] : entries()) {
      if (absl::EndsWith(name, key_)) return &entry;
    }
    return nullptr;
  }

  using SavedState::WriteTensor;
  absl::Status WriteTensor(Name prefix, Name key, const Tensor& value) override {
    TDB_RETURN_IF_ERROR(SavedState::WriteTensor(prefix, key, value));
    return absl::EndsWith(key, key_) || --left_ == 0 ? absl::CancelledError() : absl::OkStatus();
  }

 private:
  const absl::string_view key_;
  int left_;
};

bool IsStockCounter(const data::DatasetBase& dataset) {
  const std::string& op = dataset.type_string();
  return absl::StartsWith(op, "Shuffle") || op == "RandomDatasetV2";
}

bool IsStockCache(const data::DatasetBase& dataset) {
  return absl::StartsWith(dataset.type_string(), "CacheDataset");
}

// Everything but the runtime and the devices belongs to a pass, which the probes may outlive.
data::IteratorContext::Params ForProbes(data::IteratorContext* ctx,
                                        tf::CancellationManager* cancellation,
                                        tf::FunctionHandleCache* functions) {
  data::IteratorContext::Params params(ctx);
  params.cancellation_manager = cancellation;
  params.function_handle_cache = functions;
  params.model = nullptr;
  params.split_providers.clear();
  params.is_restoring = params.symbolic_checkpoint = params.warm_start = false;
  return params;
}

}  // namespace

// A dataset that counts or stores. Ours say what they hold. A stock one is asked through a probe:
// an iterator of it that is never advanced, whose saves show the dataset's present state, and whose
// restores change it.
class EpochCounters::Stage {
 public:
  Stage(const data::DatasetBase& dataset, Stage* store) : store(store), dataset_(dataset) {
    dataset_.Ref();
    if (const auto* ours = dynamic_cast<const CountsEpochs*>(&dataset)) kept_ = ours->KeepCounter();
  }
  ~Stage() {
    probe_.reset();
    dataset_.Unref();
  }

  absl::Status OpenProbe(data::IteratorContext* ctx) {
    if (!IsStockCounter(dataset_) && !IsStockCache(dataset_)) return absl::OkStatus();
    probe_.reset();
    return dataset_.MakeIterator(ctx, /*parent=*/nullptr, "Probe", &probe_);
  }

  absl::StatusOr<int64_t> Count() {
    if (probe_ == nullptr) return dynamic_cast<const CountsEpochs&>(dataset_).next_epoch();
    const Glance glance = GlanceAtCounter();
    const SavedState::Entry* entry = glance.found();
    if (entry == nullptr) return Opaque();
    int64_t count = 0;
    TDB_RETURN_IF_ERROR(glance.ReadScalar(entry->prefix, entry->key, &count));
    return count;
  }

  absl::Status SetCount(data::IteratorContext* ctx, int64_t count) {
    if (probe_ == nullptr) {
      dynamic_cast<const CountsEpochs&>(dataset_).set_next_epoch(count);
      return absl::OkStatus();
    }
    if (count > kMaxStockCount) return absl::DataLossError("A shuffle's count is above 2^33.");
    const Glance glance = GlanceAtCounter();
    if (glance.found() == nullptr) return Opaque();
    SavedState state = glance;
    TDB_RETURN_IF_ERROR(state.WriteScalar(glance.found()->prefix, glance.found()->key, count));
    // It fails at the value after the counter, so the result is checked instead.
    static_cast<data::Checkpointable&>(*probe_).Restore(ctx, &state).IgnoreError();
    TDB_ASSIGN_OR_RETURN(const int64_t now, Count());
    return now == count ? absl::OkStatus() : Opaque();
  }

  bool IsFilled(data::IteratorContext* ctx) {
    if (probe_ != nullptr) return Glance(*probe_, kFilledKey, /*most=*/1).found() != nullptr;
    return filled_ = filled_ || dynamic_cast<const StoresInput&>(dataset_).IsStored(ctx);
  }

  Stage* const store;  // The nearest one after it, or null.
  int64_t at_fill = 0;

 private:
  Glance GlanceAtCounter() { return Glance(*probe_, kCounterKey, /*most=*/4); }

  absl::Status Opaque() const {
    return absl::UnimplementedError(
        absl::StrCat("the epoch counter of ", dataset_.type_string(), " cannot be reached"));
  }

  const data::DatasetBase& dataset_;
  std::unique_ptr<data::IteratorBase> probe_;
  std::shared_ptr<void> kept_;
  bool filled_ = false;
};

EpochCounters::EpochCounters(data::IteratorContext* ctx)
    : functions_(ctx->flr()), ctx_(ForProbes(ctx, &cancellation_, &functions_)) {}

EpochCounters::~EpochCounters() = default;

absl::StatusOr<std::unique_ptr<EpochCounters>> EpochCounters::Of(
    data::IteratorContext* ctx, absl::Span<const data::DatasetBase* const> datasets) {
  std::unique_ptr<EpochCounters> result(new EpochCounters(ctx));
  result->Find(datasets);
  // Opening the probes moves the counters. Opening them again shows by how much.
  TDB_ASSIGN_OR_RETURN(const std::vector<int64_t> once, result->OpenProbes());
  TDB_ASSIGN_OR_RETURN(const std::vector<int64_t> twice, result->OpenProbes());
  for (size_t i = 0; i < once.size(); ++i) {
    Stage& counter = *result->counters_[i];
    counter.at_fill = once[i] - (twice[i] - once[i]);
    TDB_RETURN_IF_ERROR(counter.SetCount(&result->ctx_, counter.at_fill));
  }
  return result;
}

void EpochCounters::Find(absl::Span<const data::DatasetBase* const> datasets) {
  struct Visit {
    const data::DatasetBase* dataset;
    Stage* store;
    bool is_repeated;
  };
  std::vector<Visit> todo;
  for (auto it = datasets.rbegin(); it != datasets.rend(); ++it) todo.push_back({*it, {}, false});
  std::set<const data::DatasetBase*> seen;
  bool shares = false;
  while (!todo.empty()) {
    auto [dataset, store, is_repeated] = todo.back();
    todo.pop_back();
    if (!seen.insert(dataset).second) {
      shares = true;
      continue;
    }
    if (IsStockCounter(*dataset) || dynamic_cast<const CountsEpochs*>(dataset) != nullptr) {
      counters_.push_back(stages_.emplace_back(std::make_unique<Stage>(*dataset, store)).get());
      restarts_ |= is_repeated;
    } else if (IsStockCache(*dataset) || dynamic_cast<const StoresInput*>(dataset) != nullptr) {
      store = stages_.emplace_back(std::make_unique<Stage>(*dataset, store)).get();
    }
    is_repeated |= absl::StrContains(dataset->type_string(), "Repeat");
    std::vector<const data::DatasetBase*> inputs;
    dataset->InputDatasets(&inputs).IgnoreError();
    for (const data::DatasetBase* input : inputs) todo.push_back({input, store, is_repeated});
  }
  restarts_ |= shares && !counters_.empty();

  std::set<const Stage*> needed;
  for (const Stage* stage : counters_) {
    for (; stage != nullptr; stage = stage->store) needed.insert(stage);
  }
  const auto is_idle = [&](const auto& stage) { return needed.count(stage.get()) == 0; };
  stages_.erase(std::remove_if(stages_.begin(), stages_.end(), is_idle), stages_.end());
}

absl::StatusOr<std::vector<int64_t>> EpochCounters::OpenProbes() {
  for (const auto& stage : stages_) TDB_RETURN_IF_ERROR(stage->OpenProbe(&ctx_));
  std::vector<int64_t> counts;
  for (Stage* counter : counters_) {
    TDB_ASSIGN_OR_RETURN(counts.emplace_back(), counter->Count());
  }
  return counts;
}

absl::StatusOr<tf::Tensor> EpochCounters::Read() {
  tf::Tensor table(tf::DT_INT64, {static_cast<int64_t>(counters_.size()), kColumns});
  auto cells = table.matrix<int64_t>();
  for (size_t i = 0; i < counters_.size(); ++i) {
    Stage& counter = *counters_[i];
    TDB_ASSIGN_OR_RETURN(cells(i, kNext), counter.Count());
    // A new process may have to fill it again, and must then get the same order.
    for (Stage* store = counter.store; store != nullptr; store = store->store) {
      if (store->IsFilled(&ctx_)) cells(i, kNext) = counter.at_fill;
    }
    cells(i, kAtFill) = counter.at_fill;
    cells(i, kIsStored) = counter.store != nullptr;
  }
  return table;
}

absl::Status EpochCounters::Write(const tf::Tensor& table) {
  const tf::TensorShape shape = {static_cast<int64_t>(counters_.size()), kColumns};
  if (table.dtype() != tf::DT_INT64 || table.shape() != shape) {
    return absl::FailedPreconditionError(
        "The position was saved from a pipeline with another number of shuffles.");
  }
  const auto cells = table.matrix<int64_t>();
  for (size_t i = 0; i < counters_.size(); ++i) {
    if (cells(i, kNext) < 0) return absl::DataLossError("An epoch counter is negative.");
    counters_[i]->at_fill = cells(i, kAtFill);
    TDB_RETURN_IF_ERROR(counters_[i]->SetCount(&ctx_, cells(i, kNext)));
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
