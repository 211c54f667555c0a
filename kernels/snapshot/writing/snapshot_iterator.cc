#include "kernels/snapshot/writing/snapshot_iterator.h"

#include <algorithm>
#include <optional>

#include "absl/strings/strip.h"
#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/core/plans/row_order.h"
#include "kernels/core/status.h"
#include "kernels/reading/reading.h"
#include "kernels/reading/retries.h"
#include "kernels/reading/stored_shards.h"
#include "kernels/snapshot/iterator_state.h"
#include "kernels/snapshot/writing/recorder.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

// The numbers are in checkpoints.
enum PassPhase : int64_t { kUndecided = 0, kReading = 1, kRunningInput = 2, kEnded = 3 };

// Whether `whole` starts with the very files of `begun`, which never change once they are saved.
bool Continues(const Contents& whole, const Contents& begun) {
  const auto same = [](const Segment& a, const Segment& b) { return a.path(0) == b.path(0); };
  return !begun.segments.empty() && begun.segments.size() <= whole.segments.size() &&
         std::equal(begun.segments.begin(), begun.segments.end(), whole.segments.begin(), same);
}

class SnapshotIterator : public data::DatasetIterator<SnapshotDataset> {
 public:
  using DatasetIterator::DatasetIterator;

  bool SymbolicCheckpointCompatible() const override { return true; }

  absl::Status Initialize(data::IteratorContext* ctx) override {
    if (!dataset()->takes_batches()) return absl::OkStatus();
    return absl::InvalidArgumentError("Only materialize can store a dataset of batches.");
  }

 protected:
  std::shared_ptr<data::model::Node> CreateNode(data::IteratorContext* ctx,
                                                data::model::Node::Args args) const override {
    return data::model::MakeKnownRatioNode(std::move(args),
                                           std::max<int64_t>(dataset()->batch_size(), 1));
  }

  absl::Status GetNextInternal(data::IteratorContext* ctx, std::vector<tf::Tensor>* out,
                               bool* end) override {
    MutexLock lock(mutex_);
    *end = false;
    const absl::Status status = Next(ctx, out, end);
    if (!status.ok()) {
      out->clear();
      *end = false;
    }
    return status;
  }

  absl::Status SaveInternal(data::SerializationContext* ctx,
                            data::IteratorStateWriter* writer) override {
    MutexLock lock(mutex_);
    const PassPhase phase = recorder_ != nullptr && recorder_->ended() ? kEnded : phase_;
    StateWriter state(writer, prefix(),
                      phase == kRunningInput ? kNewestIteratorStateVersion : kIteratorStateVersion);
    state.Put("phase", phase);
    if (phase == kReading) {
      state.Put("identity", table_->metadata().Identity());
      state.Put("position", pass_ ? position_ : -1);
      TDB_RETURN_IF_ERROR(lost_shard_);
      SaveHeldRows(state);
      if (custom_reader_ != nullptr) TDB_RETURN_IF_ERROR(SaveInput(ctx, writer, custom_reader_));
    } else if (phase == kRunningInput) {
      if (ctx->symbolic_checkpoint() && recorder_->unfinished() != nullptr) {
        return absl::UnimplementedError(
            "A symbolic checkpoint cannot be taken of a pass that writes a snapshot. Write it "
            "first with tdb.materialize, or switch experimental_symbolic_checkpoint off.");
      }
      Recorder::Bookmark bookmark{{}, ""};
      if (!ctx->symbolic_checkpoint()) {
        TDB_ASSIGN_OR_RETURN(bookmark, recorder_->Save(ctx));
      }
      TDB_RETURN_IF_ERROR(bookmark.position.CopyTo(writer));
      state.Put("key", key_);
      state.Put("draft", bookmark.unfinished.value_or(""));
      state.Put("needs_new_draft", !bookmark.unfinished);
      state.Put("rows_since", bookmark.rows_since);
    }
    return state.status();
  }

  absl::Status RestoreInternal(data::IteratorContext* ctx,
                               data::IteratorStateReader* reader) override {
    MutexLock lock(mutex_);
    Reset(kUndecided);
    StateReader state(reader, prefix());
    const int64_t phase = state.Integer("phase");
    if (phase == kReading) return RestoreReading(ctx, state, reader);
    if (phase == kRunningInput) return RestoreRunning(ctx, state, reader);
    if (phase == kEnded) phase_ = kEnded;
    return state.status();
  }

 private:
  absl::Status Next(data::IteratorContext* ctx, std::vector<tf::Tensor>* out, bool* end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (phase_ == kUndecided) TDB_RETURN_IF_ERROR(Decide(ctx));
    TDB_RETURN_IF_ERROR(TakeWriteError());
    if (phase_ == kEnded) {
      *end = true;
    } else if (pass_ != nullptr) {
      TDB_RETURN_IF_ERROR(NextFromTable(ctx, out, end));
    } else if (dataset()->batch_size() == 0) {
      TDB_RETURN_IF_ERROR(NextRow(ctx, out, end));
    } else {
      TDB_RETURN_IF_ERROR(NextBatchOfRows(ctx, out, end));
    }
    if (!*end) return absl::OkStatus();
    TDB_RETURN_IF_ERROR(TakeWriteError());
    Reset(kEnded);
    return absl::OkStatus();
  }

  absl::Status Decide(data::IteratorContext* ctx) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bool writes = false;
    const absl::Status status = StartPass(ctx, &writes);
    // There may be stored rows, which the input need not give again.
    if (status.ok() || (!writes && MayPass(status))) {
      if (retries_.TryAgain(status) || status.ok()) return status;
    }
    // A consumer that asks on after the error still gets the right rows, from the input.
    Reset(kEnded);
    StartInput(ctx, nullptr).IgnoreError();
    return status;
  }

  absl::Status StartPass(data::IteratorContext* ctx, bool* writes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    TDB_ASSIGN_OR_RETURN(const Location location, dataset()->destination().Locate(ctx));
    key_ = location.key.name;
    std::shared_ptr<Table> table;
    TDB_ASSIGN_OR_RETURN(const Policy::Action action, dataset()->Decide(location, &table));
    if (action == Policy::Action::kRead && table != nullptr) return StartReading(ctx, table);
    *writes = action == Policy::Action::kWrite;
    return StartInput(ctx, *writes ? dataset()->BeginWriting(location)
                                   : SupersededError("another writer's run is pending"));
  }

  absl::Status StartReading(data::IteratorContext* ctx, std::shared_ptr<Table> table)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Contents& contents = table->metadata().contents;
    if (dataset()->reader_func() != nullptr) {
      shards_ = StoredShards::Of(table->folder());
      lost_before_ = shards_->lost;
      TDB_RETURN_IF_ERROR(dataset()->reader_func()->Instantiate(ctx, &reader_func_));
      const std::vector<tf::Tensor> arguments = {
          tf::Tensor(tf::tstring(table->folder())),
          tf::Tensor(static_cast<int64_t>(contents.shards.size()))};
      TDB_RETURN_IF_ERROR(data::MakeIteratorFromInputElement(ctx, this, arguments, 0, *reader_func_,
                                                             prefix(), &custom_reader_));
    } else {
      TDB_RETURN_IF_ERROR(StartPassOver(table));
    }
    table_ = std::move(table);
    phase_ = kReading;
    return absl::OkStatus();
  }

  absl::Status StartInput(data::IteratorContext* ctx,
                          absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> unfinished,
                          data::IteratorStateReader* saved = nullptr)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (Means(Meaning::kSuperseded, unfinished.status())) {
      LOG(WARNING) << "This pass hands the input of snapshot " << key_
                   << " through without writing: " << unfinished.status().message() << ".";
      unfinished = nullptr;
    }
    TDB_RETURN_IF_ERROR(unfinished.status());
    TDB_ASSIGN_OR_RETURN(recorder_,
                         Recorder::Start(ctx, *dataset(), *this, *std::move(unfinished), saved));
    phase_ = kRunningInput;
    return absl::OkStatus();
  }

  absl::Status NextFromTable(data::IteratorContext* ctx, std::vector<tf::Tensor>* out, bool* end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (retries_.retrying()) TDB_RETURN_IF_ERROR(Reopen());
    const int64_t before = position_;
    const absl::StatusOr<bool> produced = pass_->Next(ctx->allocator({}), &position_, out);
    if (retries_.TryAgain(produced.status())) position_ = before;
    *end = !produced.value_or(true);
    return produced.status();
  }

  absl::Status StartPassOver(const std::shared_ptr<Table>& table)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Contents& contents = table->metadata().contents;
    Ordering ordering{"", contents.rows, contents.bytes};
    ordering.lookahead_bytes = table->prefetch_bytes();
    const Batching batching{std::max<int64_t>(dataset()->batch_size(), 1),
                            dataset()->drop_remainder()};
    pass_.reset();
    reading_ = {std::make_shared<RowSource>(RowSource::Of(table)),
                InBatches(RowOrder(ordering), batching, dataset()->batch_size() > 0),
                dataset()->gatherer()};
    TDB_ASSIGN_OR_RETURN(pass_, Pass::Start(reading_, /*epoch=*/0));
    return absl::OkStatus();
  }

  // A mapping that has failed stays so. If this fails, reading the old table tells why.
  absl::Status Reopen() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::shared_ptr<Table> table = dataset()->FindFinished({{key_}}).value_or(nullptr);
    if (table == nullptr || table->metadata().Identity() != table_->metadata().Identity()) {
      return absl::OkStatus();
    }
    table_ = table;
    return StartPassOver(table);
  }

  absl::Status NextRow(data::IteratorContext* ctx, std::vector<tf::Tensor>* row, bool* end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (recorder_ != nullptr) return recorder_->Next(ctx, row, end);
    TDB_RETURN_IF_ERROR(lost_shard_);
    const absl::Status status = custom_reader_->GetNext(ctx, row, end);
    if (!status.ok() && !Means(Meaning::kPositionKept, status) && shards_->lost != lost_before_ &&
        !retries_.errors_are_ignored()) {
      lost_shard_ = absl::FailedPreconditionError(absl::StrCat(
          "Snapshot ", table_->folder(), ": reader_func has dropped a shard that could not be ",
          "opened (", status.message(), "). Make a new iterator, or restore a checkpoint."));
    }
    return status;
  }

  absl::Status NextBatchOfRows(data::IteratorContext* ctx, std::vector<tf::Tensor>* out, bool* end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const size_t size = dataset()->batch_size();
    std::vector<std::vector<tf::Tensor>> rows = std::exchange(held_rows_, {});
    rows.reserve(std::min<size_t>(size, 1 << 16));
    while (rows.size() < size && !*end) {
      const absl::Status status = NextRow(ctx, &rows.emplace_back(), end);
      if (*end || !status.ok()) rows.pop_back();
      if (Means(Meaning::kPositionKept, status) && recorder_ == nullptr)
        held_rows_ = std::move(rows);
      TDB_RETURN_IF_ERROR(status);
    }
    if (recorder_ != nullptr && dataset()->drop_remainder()) {
      recorder_->FinishIfFewerThan(ctx, size);
    }
    *end = rows.size() < (dataset()->drop_remainder() ? size : 1);
    return *end ? absl::OkStatus() : dataset()->gatherer().Stack(rows, ctx->allocator({}), out);
  }

  void SaveHeldRows(StateWriter& state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    int64_t cells = 0;
    for (const std::vector<tf::Tensor>& row : held_rows_) {
      for (const tf::Tensor& cell : row) state.Put(absl::StrCat("held_", cells++), cell);
    }
    // A symbolic checkpoint keeps what an earlier save wrote, unless it is written over.
    if (custom_reader_ != nullptr) state.Put("held_cells", cells);
  }

  void RestoreHeldRows(StateReader& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const int64_t cells = state.IntegerOrZero("held_cells");
    for (int64_t i = 0; i < cells && state.status().ok(); ++i) {
      if (i % dataset()->row_dtypes().size() == 0) held_rows_.emplace_back();
      held_rows_.back().push_back(state.Tensor(absl::StrCat("held_", i)));
    }
  }

  // Losing a race is no error.
  absl::Status TakeWriteError() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (recorder_ == nullptr) return absl::OkStatus();
    const absl::Status failure = recorder_->TakeFailure();
    return Means(Meaning::kSuperseded, failure) ? absl::OkStatus() : failure;
  }

  absl::Status RestoreReading(data::IteratorContext* ctx, StateReader& state,
                              data::IteratorStateReader* reader)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::string identity = state.Text("identity");
    position_ = state.Integer("position");
    RestoreHeldRows(state);
    TDB_RETURN_IF_ERROR(state.status());
    TDB_ASSIGN_OR_RETURN(const Location location, dataset()->destination().Locate(ctx));
    key_ = location.key.name;
    TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, dataset()->FindFinished(location));
    if (table == nullptr || (table->metadata().Identity() != identity &&
                             table->metadata().FormerIdentity() != identity)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The checkpoint is of other data: it read the rows ", identity, ", and ", location.folder,
          table == nullptr ? " holds no finished snapshot. If the pipeline is the same, write it "
                             "with tdb.materialize and restore again."
                           : absl::StrCat(" holds ", table->metadata().Identity(), ".")));
    }
    if ((position_ < 0) != (dataset()->reader_func() != nullptr)) {
      return absl::FailedPreconditionError(
          "Only one of the checkpoint and this pipeline has a reader_func.");
    }
    TDB_RETURN_IF_ERROR(StartReading(ctx, table));
    return custom_reader_ != nullptr ? RestoreInput(ctx, reader, custom_reader_) : absl::OkStatus();
  }

  absl::Status RestoreRunning(data::IteratorContext* ctx, StateReader& state,
                              data::IteratorStateReader* reader)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    key_ = state.Text("key");
    const std::string unfinished = state.Text("draft");
    const bool begins_anew = state.IntegerOrZero("needs_new_draft");
    const int64_t rows_since = state.IntegerOrZero("rows_since");
    TDB_RETURN_IF_ERROR(state.status());
    if (rows_since < 0 || rows_since > kMaxRows) {
      return absl::DataLossError("The checkpoint is damaged: its count of rows is out of range.");
    }
    TDB_ASSIGN_OR_RETURN(const Location location, dataset()->destination().Locate(ctx));
    if (location.key.name != key_) {
      return absl::FailedPreconditionError(
          absl::StrCat("The checkpoint is of other data: its snapshot has the key ", key_,
                       ", and this pipeline's has ", location.key.name, "."));
    }
    TDB_ASSIGN_OR_RETURN(const bool reads, ReadOnIfFinished(ctx, location, unfinished));
    if (reads) {
      position_ += rows_since;
      return absl::OkStatus();
    }
    absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> resumed = nullptr;
    if (const std::string obstacle = Cursor::ObstacleIn(*reader, prefix()); !obstacle.empty()) {
      resumed = SupersededError(absl::StripSuffix(obstacle, "."));
    } else if (begins_anew) {
      resumed = dataset()->BeginWriting(location);
    } else if (!unfinished.empty()) {
      resumed = dataset()->ResumeWriting(location, unfinished);
    }
    TDB_RETURN_IF_ERROR(StartInput(ctx, std::move(resumed), reader));
    if (ctx->symbolic_checkpoint()) return absl::OkStatus();
    return recorder_->GoOnFrom(begins_anew ? std::nullopt : std::optional(unfinished), rows_since);
  }

  // If the saved writer went on to finish, the rest of its pass is stored. The input may be slow,
  // gone, or unable to give the same rows again.
  absl::StatusOr<bool> ReadOnIfFinished(data::IteratorContext* ctx, const Location& location,
                                        absl::string_view unfinished)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::StatusOr<Metadata> saved = ParseMetadata(unfinished);
    if (!saved.ok() || dataset()->reader_func() != nullptr) return false;
    if (dataset()->policy().shows_pending_runs()) return false;  // Its runs' names are reused.
    const absl::StatusOr<std::shared_ptr<Table>> found = dataset()->FindFinished(location);
    if (MayPass(found.status())) return found.status();
    const std::shared_ptr<Table> table = found.value_or(nullptr);
    if (table == nullptr || !table->metadata().Keeps(saved->runs[0]) ||
        !Continues(table->metadata().contents, saved->contents)) {
      return false;
    }
    position_ = saved->contents.rows;
    return StartReading(ctx, table).ok();
  }

  void Reset(PassPhase phase) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    phase_ = phase;
    recorder_.reset();
    custom_reader_.reset();
    shards_.reset();
    pass_.reset();
    reading_ = {};
    table_.reset();
    position_ = 0;
    held_rows_.clear();
    lost_shard_ = absl::OkStatus();
    retries_.Reset();
  }

  Mutex mutex_;
  PassPhase phase_ ABSL_GUARDED_BY(mutex_) = kUndecided;
  std::string key_ ABSL_GUARDED_BY(mutex_);
  Retries retries_ ABSL_GUARDED_BY(mutex_){prefix()};

  // While reading: either the pass, or what reader_func made of the shards.
  std::shared_ptr<Table> table_ ABSL_GUARDED_BY(mutex_);
  Reading reading_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Pass> pass_ ABSL_GUARDED_BY(mutex_);
  int64_t position_ ABSL_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<data::InstantiatedCapturedFunction> reader_func_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<data::IteratorBase> custom_reader_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::vector<tf::Tensor>> held_rows_ ABSL_GUARDED_BY(mutex_);  // Of a failed batch.
  std::shared_ptr<StoredShards> shards_ ABSL_GUARDED_BY(mutex_);
  int64_t lost_before_ ABSL_GUARDED_BY(mutex_) = 0;  // By earlier passes.
  absl::Status lost_shard_ ABSL_GUARDED_BY(mutex_);

  // While running the input.
  std::unique_ptr<Recorder> recorder_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<data::IteratorBase> MakeSnapshotIterator(const SnapshotDataset& dataset,
                                                         const std::string& prefix) {
  return std::make_unique<SnapshotIterator>(SnapshotIterator::Params{&dataset, prefix});
}

}  // namespace tf_databuf
