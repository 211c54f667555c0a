#include "kernels/snapshot/writing/recorder.h"

#include "kernels/core/errors.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/cancellation.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

Recorder::Recorder(const SnapshotDataset& dataset, std::unique_ptr<UnfinishedSnapshot> unfinished)
    : dataset_(dataset),
      expected_rows_(dataset.ExpectedRows()),
      unfinished_(std::move(unfinished)),
      rows_written_(unfinished_ ? unfinished_->rows() : 0),
      viewer_(dataset.schema(), dataset.row_dtypes()) {}

absl::StatusOr<std::unique_ptr<Recorder>> Recorder::Start(
    data::IteratorContext* ctx, const SnapshotDataset& dataset, const data::IteratorBase& parent,
    std::unique_ptr<UnfinishedSnapshot> unfinished, data::IteratorStateReader* saved) {
  std::unique_ptr<Recorder> recorder(new Recorder(dataset, std::move(unfinished)));
  TDB_ASSIGN_OR_RETURN(recorder->input_,
                       Cursor::Open(ctx, dataset.input(), parent, dataset.obstacle(), saved));
  TDB_ASSIGN_OR_RETURN(recorder->fallback_.position, recorder->input_->Beginning());
  if (recorder->unfinished_ == nullptr) recorder->fallback_.unfinished = "";
  if (recorder->unfinished_ != nullptr && dataset.shard_func() != nullptr) {
    TDB_RETURN_IF_ERROR(dataset.shard_func()->Instantiate(ctx, &recorder->shard_func_));
  }
  return recorder;
}

absl::Status Recorder::GoOnFrom(std::optional<std::string> unfinished, int64_t rows_since) {
  rows_to_skip_ = rows_since;
  if (!unfinished) return absl::OkStatus();  // It is at the beginning.
  data::SerializationContext serialization = IgnoringExternalState();
  TDB_ASSIGN_OR_RETURN(Cursor::Position position, input_->Tell(&serialization));
  fallback_ = {std::move(position.state), std::move(unfinished)};
  return absl::OkStatus();
}

absl::StatusOr<Recorder::Bookmark> Recorder::Save(data::SerializationContext* ctx) {
  if (rows_to_skip_ == 0) {
    // Without an obstacle, each of the input's stateful ops is known to be harmless.
    data::SerializationContext trusting = IgnoringExternalState();
    TDB_ASSIGN_OR_RETURN(Cursor::Position now,
                         input_->Tell(dataset_.obstacle().empty() ? &trusting : ctx));
    if (now.restores()) {
      Bookmark here{std::move(now.state), SaveUnfinished()};
      if (now.mixtures != Mixtures::kNone) fallback_ = here;
      return here;
    }
    TDB_RETURN_IF_ERROR(input_->Mark(now.obstacle, &fallback_.position));
  }
  return Bookmark{fallback_.position, fallback_.unfinished, fallback_.rows_since + rows_to_skip_};
}

absl::Status Recorder::Next(data::IteratorContext* ctx, std::vector<tf::Tensor>* row, bool* end) {
  for (; rows_to_skip_ > 0 && !ended_; --rows_to_skip_, row->clear()) {
    TDB_RETURN_IF_ERROR(Take(ctx, row, end));
  }
  return Take(ctx, row, end);
}

absl::Status Recorder::Take(data::IteratorContext* ctx, std::vector<tf::Tensor>* row, bool* end) {
  *end = ended_;
  if (ended_) return absl::OkStatus();
  if (absl::Status status = input_->Next(ctx, row, end); !status.ok()) {
    unfinished_.reset();
    return status;
  }
  ended_ = *end;
  ++fallback_.rows_since;
  if (unfinished_ != nullptr && !ended_) StopUnlessOk(Record(ctx, *row));
  if (unfinished_ != nullptr && !ended_ && unfinished_->rows() == expected_rows_) {
    StopUnlessOk(ExpectEnd(ctx));
  }
  if (unfinished_ != nullptr && ended_) StopUnlessOk(Commit(ctx));
  return absl::OkStatus();
}

void Recorder::FinishIfFewerThan(data::IteratorContext* ctx, int64_t rows) {
  if (unfinished_ == nullptr || expected_rows_ < 0 || expected_rows_ - unfinished_->rows() >= rows)
    return;
  for (bool end = false; unfinished_ != nullptr;) {
    std::vector<tf::Tensor> row;
    failure_.Update(Next(ctx, &row, &end));
  }
}

std::string Recorder::SaveUnfinished() {
  if (unfinished_ == nullptr) return "";
  absl::StatusOr<std::string> state = unfinished_->Save();
  StopUnlessOk(state.status());
  return std::move(state).value_or("");
}

absl::Status Recorder::Record(data::IteratorContext* ctx, const std::vector<tf::Tensor>& row) {
  int64_t shard = 0;
  if (shard_func_ != nullptr) {
    std::vector<tf::Tensor> result;
    TDB_RETURN_IF_ERROR(shard_func_->RunWithBorrowedArgs(ctx, row, &result));
    if (result.size() != 1 || result[0].dtype() != tf::DT_INT64 || result[0].dims() != 0) {
      return absl::InvalidArgumentError("shard_func must return an integer scalar.");
    }
    shard = *static_cast<const int64_t*>(result[0].data());
  }
  TDB_RETURN_IF_ERROR(dataset_.takes_batches() ? viewer_.ViewBatch(row) : viewer_.ViewRow(row));
  rows_written_ += viewer_.batch().rows();
  return unfinished_->Append(viewer_.batch(), shard);
}

// A cardinality may be a mere assertion, and an input may have work to do at its end.
absl::Status Recorder::ExpectEnd(data::IteratorContext* ctx) {
  std::vector<tf::Tensor> extra;
  TDB_RETURN_IF_ERROR(input_->Next(ctx, &extra, &ended_));
  if (ended_) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("A snapshot's input has more than the ", expected_rows_,
                                          " rows that its cardinality says."));
}

absl::Status Recorder::Commit(data::IteratorContext* ctx) {
  // An input that is being torn down may report an end that is none.
  tf::CancellationManager* cancellation = ctx->cancellation_manager();
  if (cancellation != nullptr && (cancellation->IsCancelling() || cancellation->IsCancelled())) {
    return SupersededError("its iterator was cancelled");
  }
  TDB_RETURN_IF_ERROR(
      dataset_.destination().Commit(ctx, *unfinished_, unfinished_->paths().folder));
  unfinished_.reset();
  return absl::OkStatus();
}

void Recorder::StopUnlessOk(absl::Status status) {
  if (status.ok()) return;
  // The consumer may never ask for another element, and so never see the error.
  LOG(WARNING) << "This pass does not store the snapshot " << unfinished_->paths().folder << ": "
               << status.message();
  failure_ = std::move(status);
  unfinished_.reset();
}

}  // namespace tf_databuf
