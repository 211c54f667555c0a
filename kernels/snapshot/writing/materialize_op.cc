// The op behind tdb.materialize.

#include <algorithm>

#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/position/held_errors.h"
#include "kernels/snapshot/iterator_state.h"
#include "kernels/snapshot/writing/progress_note.h"
#include "kernels/snapshot/writing/recorder.h"
#include "kernels/snapshot/writing/snapshot_dataset.h"
#include "kernels/snapshot/writing/stopped_runs.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufMaterializeDataset")
    .Input("input_dataset: variant")
    .Input("save_every_micros: int64")
    .Output("handle: variant")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .Attr("metadata: string = ''")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
Writes a DatabufSnapshotDataset, continuing what an earlier call left. About ten times a second it
yields the snapshot's folder, the rows written so far, and a notice for the user or "".
)doc");

// Between two reports. Saves come only with a report.
constexpr int64_t kLeastMicros = 1'000, kMostMicros = 100'000;

constexpr char kEndedInput[] =
    "an input of a mixture has ended, and TensorFlow cannot restore that. Store each input by "
    "itself, and mix the snapshots.";

// An iterator's state fits only a pipeline of the same stages, which the key does not promise.
void DescribeStages(const data::DatasetBase& dataset, std::string* out) {
  std::vector<const data::DatasetBase*> inputs;
  dataset.InputDatasets(&inputs).IgnoreError();
  absl::StrAppend(out, dataset.type_string(), "(");
  for (const data::DatasetBase* input : inputs) DescribeStages(*input, out);
  absl::StrAppend(out, ")");
}

class MaterializeDataset : public RecipeDataset {
 public:
  using RecipeDataset::RecipeDataset;

  absl::Status Configure(tf::OpKernelContext* ctx) {
    DatasetBase* input = nullptr;
    TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(0), &input));
    snapshot_ = dynamic_cast<const SnapshotDataset*>(input);
    if (snapshot_ == nullptr) return absl::InvalidArgumentError("The input must be a snapshot.");
    TDB_RETURN_IF_ERROR(data::ParseScalarArgument(ctx, "save_every_micros", &save_every_micros_));
    return ExpectOutputs({tf::DT_STRING, tf::DT_INT64, tf::DT_STRING});
  }

  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    inputs->push_back(snapshot_);
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return snapshot_->CheckExternalState(); }

 protected:
  std::unique_ptr<data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override {
    return std::make_unique<Iterator>(Iterator::Params{this, prefix + "::DatabufMaterialize"});
  }

 private:
  class Iterator : public data::DatasetIterator<MaterializeDataset> {
   public:
    using DatasetIterator::DatasetIterator;

   protected:
    std::shared_ptr<data::model::Node> CreateNode(data::IteratorContext* ctx,
                                                  data::model::Node::Args args) const override {
      return data::model::MakeUnknownRatioNode(std::move(args));
    }

    absl::Status GetNextInternal(data::IteratorContext* ctx, std::vector<tf::Tensor>* out,
                                 bool* end) override {
      MutexLock lock(mutex_);
      const bool first = !std::exchange(started_, true);
      *end = !first && (recorder_ == nullptr || recorder_->unfinished() == nullptr);
      if (*end) return absl::OkStatus();
      const absl::Status status = first ? Start(ctx) : WriteForAWhile(ctx);
      if (!Means(Meaning::kSuperseded, status)) TDB_RETURN_IF_ERROR(status);
      *out = {tf::Tensor(tf::tstring(location_.folder)),
              tf::Tensor(recorder_ ? recorder_->rows_written() : 0),
              tf::Tensor(tf::tstring(std::exchange(notice_, "")))};
      return absl::OkStatus();
    }

    absl::Status SaveInternal(data::SerializationContext*, data::IteratorStateWriter*) override {
      return absl::UnimplementedError("materialize keeps its own progress.");
    }
    absl::Status RestoreInternal(data::IteratorContext*, data::IteratorStateReader*) override {
      return absl::UnimplementedError("materialize keeps its own progress.");
    }

   private:
    const SnapshotDataset& snapshot() const { return *dataset()->snapshot_; }

    std::string Stages() const {
      std::string stages = absl::StrCat(TDB_TF_VERSION, " ", prefix(), " ");
      DescribeStages(snapshot().input(), &stages);
      return stages;
    }

    absl::Status Start(data::IteratorContext* ctx) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      TDB_ASSIGN_OR_RETURN(location_, snapshot().destination().Locate(ctx));
      std::shared_ptr<Table> table;
      TDB_ASSIGN_OR_RETURN(const Policy::Action action, snapshot().Decide(location_, &table));
      if (action != Policy::Action::kWrite) return absl::OkStatus();

      const auto go_on = [&](ProgressNote& note) ABSL_NO_THREAD_SAFETY_ANALYSIS {
        const absl::Status resumed = GoOn(ctx, note);
        if (!resumed.ok()) recorder_.reset();
        return resumed;
      };
      TDB_ASSIGN_OR_RETURN(notice_,
                           ContinueStoppedRun(location_.folder, snapshot().policy().part(), go_on));
      has_note_ = recorder_ != nullptr;
      if (recorder_ == nullptr) {
        TDB_ASSIGN_OR_RETURN(std::unique_ptr<UnfinishedSnapshot> unfinished,
                             snapshot().BeginWriting(location_));
        TDB_ASSIGN_OR_RETURN(recorder_,
                             Recorder::Start(ctx, snapshot(), *this, std::move(unfinished)));
      }
      last_save_ = NowMicros();
      return absl::OkStatus();
    }

    absl::Status GoOn(data::IteratorContext* ctx, ProgressNote& note)
        ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      if (!snapshot().obstacle().empty())
        return absl::FailedPreconditionError(snapshot().obstacle());
      if (note.stages != Stages()) {
        return absl::FailedPreconditionError(
            "the pipeline's stages or TensorFlow's version differ.");
      }
      const absl::Status incomplete =
          absl::FailedPreconditionError("an earlier release has saved too little of its position.");
      if (HoldsError(note.position.Names())) {
        return absl::FailedPreconditionError("an earlier release has saved an error of its input.");
      }
      if (MixturesIn(note.position.Names()) == Mixtures::kAnInputEnded) return incomplete;
      TDB_ASSIGN_OR_RETURN(std::unique_ptr<UnfinishedSnapshot> unfinished,
                           snapshot().ResumeWriting(location_, note.unfinished));
      TDB_ASSIGN_OR_RETURN(recorder_, Recorder::Start(ctx, snapshot(), *this, std::move(unfinished),
                                                      &note.position));
      return recorder_->input().lacks_counters() ? incomplete : absl::OkStatus();
    }

    absl::Status WriteForAWhile(data::IteratorContext* ctx) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      TDB_RETURN_IF_ERROR(Write(ctx, /*to_end_of_block=*/false));
      // Saving takes at most a tenth of the time.
      const int64_t pause = std::max(dataset()->save_every_micros_, 10 * save_duration_);
      if (savable_ && NowMicros() - last_save_ >= pause) {
        // After a block that is cut short, every span of a windowed shuffle straddles two blocks.
        TDB_RETURN_IF_ERROR(Write(ctx, /*to_end_of_block=*/true));
        const int64_t start = NowMicros();
        if (recorder_->unfinished() != nullptr) TDB_RETURN_IF_ERROR(SaveProgress());
        last_save_ = NowMicros();
        save_duration_ = last_save_ - start;
      }
      return recorder_->TakeFailure();
    }

    // Stops in any case when it is time to report.
    absl::Status Write(data::IteratorContext* ctx, bool to_end_of_block)
        ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      const int64_t deadline =
          NowMicros() + std::clamp(dataset()->save_every_micros_, kLeastMicros, kMostMicros);
      std::vector<tf::Tensor> row;
      for (bool end = false; recorder_->unfinished() != nullptr && NowMicros() < deadline;
           row.clear()) {
        if (to_end_of_block && recorder_->unfinished()->between_blocks()) break;
        TDB_RETURN_IF_ERROR(recorder_->Next(ctx, &row, &end));
      }
      return absl::OkStatus();
    }

    absl::Status SaveProgress() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      const RunPaths paths = recorder_->unfinished()->paths();
      ProgressNote note{snapshot().policy().part(), snapshot().obstacle()};
      absl::StatusOr<std::string> bytes = "";
      if (note.obstacle.empty()) bytes = SerializeProgress(&note);
      if (recorder_->unfinished() == nullptr) return absl::OkStatus();
      if (MayPass(bytes.status())) return bytes.status();
      if (!bytes.ok()) {
        note.obstacle =
            absl::StrCat("the input's position cannot be saved (", bytes.status().message(), ").");
      }
      if (!note.obstacle.empty()) {
        savable_ = false;
        notice_ = "If this call is stopped, the next has to start over: " + note.obstacle;
        bytes = ProgressNote{note.part, note.obstacle}.Serialize();
      }
      if (bytes->empty()) return absl::OkStatus();
      has_note_ = true;
      return Publish(paths.files, paths.run_path() + kProgressNote, *bytes, /*replace=*/true);
    }

    // Where the present position would not restore, the last note stays, and this is empty. With
    // none to go back to, it tells the next call why that starts over.
    absl::StatusOr<std::string> SerializeProgress(ProgressNote* note)
        ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      data::SerializationContext serialization = IgnoringExternalState();
      TDB_ASSIGN_OR_RETURN(Cursor::Position now, recorder_->input().Tell(&serialization));
      note->obstacle = now.obstacle;
      if (!now.obstacle.empty() || now.holds_error) return "";
      if (now.mixtures == Mixtures::kAnInputEnded) {
        if (!std::exchange(mentioned_mixture_, true)) {
          notice_ = absl::StrCat("Until the mixture ends, no progress is saved: ", kEndedInput);
        }
        if (has_note_) return "";
        return ProgressNote{note->part, kEndedInput}.Serialize();
      }
      note->position = std::move(now.state);
      note->stages = Stages();
      note->unfinished = recorder_->SaveUnfinished();
      return note->Serialize();
    }

    Mutex mutex_;
    bool started_ ABSL_GUARDED_BY(mutex_) = false;
    Location location_ ABSL_GUARDED_BY(mutex_);
    std::unique_ptr<Recorder> recorder_ ABSL_GUARDED_BY(mutex_);
    std::string notice_ ABSL_GUARDED_BY(mutex_);
    bool savable_ ABSL_GUARDED_BY(mutex_) = true;
    bool has_note_ ABSL_GUARDED_BY(mutex_) = false;
    bool mentioned_mixture_ ABSL_GUARDED_BY(mutex_) = false;
    int64_t last_save_ ABSL_GUARDED_BY(mutex_) = 0;
    int64_t save_duration_ ABSL_GUARDED_BY(mutex_) = 0;
  };

  const SnapshotDataset* snapshot_ = nullptr;  // The recipe holds it.
  int64_t save_every_micros_ = 0;
};

REGISTER_KERNEL_BUILDER(Name("DatabufMaterializeDataset").Device(tf::DEVICE_CPU),
                        RecipeDatasetOp<MaterializeDataset>);

}  // namespace
}  // namespace tf_databuf
