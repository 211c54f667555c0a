#include "kernels/snapshot/writing/intake.h"

#include "kernels/core/errors.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/writing/stopped_runs.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

constexpr char kPosition[] = "source:position";

tf::data::IteratorContext ContextFor(tf::OpKernelContext* ctx) {
  tf::data::IteratorContext::Params params(ctx);
  params.cancellation_manager = ctx->cancellation_manager();
  return tf::data::IteratorContext(std::move(params));
}

}  // namespace

absl::StatusOr<Json::Value> Intake::Open(tf::OpKernelContext* ctx, std::string source) {
  source_ = std::move(source);
  TDB_RETURN_IF_ERROR(destination_.Configure(ctx));
  if (!destination_.is_named()) {
    TDB_ASSIGN_OR_RETURN(PipelineKey key, PipelineKey::OfCode(destination_.code()));
    destination_.set_key(std::move(key));
  }
  tf::data::IteratorContext iteration = ContextFor(ctx);
  TDB_ASSIGN_OR_RETURN(location_, destination_.Locate(&iteration));
  TDB_ASSIGN_OR_RETURN(const bool writes, NeedsWriting());

  Json::Value answer;
  answer["writes"] = writes;
  if (!writes) return answer;
  watch_ = destination_.Watch();
  TDB_ASSIGN_OR_RETURN(const std::string notice,
                       ContinueStoppedRun(location_.folder, destination_.policy().part(),
                                          [&](ProgressNote& note) { return GoOn(note, answer); }));
  answer["notice"] = notice;
  return answer;
}

absl::StatusOr<bool> Intake::NeedsWriting() const {
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, destination_.FindFinished(location_));
  TDB_ASSIGN_OR_RETURN(const Policy::Action action,
                       destination_.policy().Decide(FileSystemFor(location_.folder),
                                                    location_.folder, table != nullptr));
  return action == Policy::Action::kWrite;
}

absl::Status Intake::GoOn(ProgressNote& note, Json::Value& answer) {
  if (note.stages != source_) return absl::FailedPreconditionError("it had another source.");
  int64_t position = 0;
  TDB_RETURN_IF_ERROR(note.position.ReadScalar(kPosition, &position));
  TDB_RETURN_IF_ERROR(Adopt(destination_.ResumeWriting(location_, note.unfinished, -1)));
  answer["position"] = position;
  answer["rows"] = unfinished_->rows();
  answer["element_spec"] = unfinished_->element_spec();
  return absl::OkStatus();
}

absl::Status Intake::Adopt(absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> unfinished) {
  TDB_RETURN_IF_ERROR(unfinished.status());
  TDB_ASSIGN_OR_RETURN(tf::DataTypeVector dtypes, DataTypesOf((*unfinished)->schema()));
  unfinished_ = *std::move(unfinished);
  viewer_.emplace(unfinished_->schema(), std::move(dtypes));
  return absl::OkStatus();
}

absl::Status Intake::Begin(Metadata description) {
  TDB_RETURN_IF_ERROR(Discard());
  TDB_RETURN_IF_ERROR(Adopt(destination_.BeginWriting(location_, std::move(description), -1)));
  unfinished_->set_amender(watch_);
  return absl::OkStatus();
}

absl::Status Intake::WithUnfinished(absl::FunctionRef<absl::Status()> work) {
  if (superseded_) return absl::OkStatus();
  if (unfinished_ == nullptr) return absl::FailedPreconditionError("The intake is not writing.");
  const absl::Status status = work();
  if (!status.ok()) Close();
  superseded_ = Means(Meaning::kSuperseded, status);
  return superseded_ ? absl::OkStatus() : status;
}

absl::Status Intake::Append(absl::Span<const tf::Tensor> tensors) {
  return WithUnfinished([&]() -> absl::Status {
    TDB_RETURN_IF_ERROR(viewer_->ViewBatch(tensors));
    return unfinished_->Append(viewer_->batch());
  });
}

absl::Status Intake::Save(int64_t position) {
  return WithUnfinished([&]() -> absl::Status {
    ProgressNote note{destination_.policy().part(), "", source_};
    TDB_ASSIGN_OR_RETURN(note.unfinished, unfinished_->Save());
    TDB_RETURN_IF_ERROR(note.position.WriteScalar(kPosition, position));
    TDB_ASSIGN_OR_RETURN(const std::string bytes, note.Serialize());
    const RunPaths& paths = unfinished_->paths();
    return Publish(paths.files, paths.run_path() + kProgressNote, bytes, /*replace=*/true);
  });
}

absl::Status Intake::Commit(tf::OpKernelContext* ctx, const std::string& name) {
  const absl::Status status = WithUnfinished([&]() -> absl::Status {
    tf::data::IteratorContext iteration = ContextFor(ctx);
    if (!name.empty()) {
      TDB_ASSIGN_OR_RETURN(location_, destination_.LocateAs(&iteration, name));
      TDB_ASSIGN_OR_RETURN(const bool writes, NeedsWriting());
      if (!writes) return absl::OkStatus();
    }
    return destination_.Commit(&iteration, *unfinished_, location_.folder);
  });
  Close();
  return status;
}

void Intake::Close() {
  viewer_.reset();
  unfinished_.reset();
  watch_ = nullptr;
}

absl::Status Intake::Discard() {
  if (unfinished_ == nullptr) return absl::OkStatus();
  const RunPaths paths = unfinished_->paths();
  viewer_.reset();
  unfinished_.reset();
  const auto is_open = [](RunState state) { return state != RunState::kFinished; };
  return RemoveRunIf(paths.files, paths.folder, paths.run, is_open).status();
}

}  // namespace tf_databuf
