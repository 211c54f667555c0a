#include "kernels/position/cursor.h"

#include "kernels/core/status.h"
#include "kernels/position/held_errors.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

constexpr char kCounts[] = "epoch_counts";
constexpr char kFirstCounts[] = "first_epoch_counts";
constexpr char kAtBeginning[] = "at_beginning";
constexpr char kObstacle[] = "databuf_obstacle";

}  // namespace

absl::StatusOr<std::unique_ptr<Cursor>> Cursor::Open(data::IteratorContext* ctx,
                                                     const data::DatasetBase& pipeline,
                                                     const data::IteratorBase& parent,
                                                     std::string obstacle,
                                                     data::IteratorStateReader* saved) {
  std::unique_ptr<Cursor> cursor(new Cursor(parent.prefix(), std::move(obstacle)));
  if (cursor->obstacle_.empty() && !ctx->symbolic_checkpoint()) {
    absl::StatusOr<std::unique_ptr<EpochCounters>> counters = EpochCounters::Of(ctx, {&pipeline});
    if (counters.ok()) {
      cursor->counters_ = *std::move(counters);
      TDB_ASSIGN_OR_RETURN(cursor->first_counts_, cursor->counters_->Read());
    } else {
      cursor->obstacle_ = absl::StrCat(counters.status().message(), ".");
    }
  }
  TDB_RETURN_IF_ERROR(
      saved != nullptr ? cursor->Restore(ctx, pipeline, parent, saved)
                       : pipeline.MakeIterator(ctx, &parent, parent.prefix(), &cursor->iterator_));
  return cursor;
}

std::string Cursor::ObstacleIn(data::IteratorStateReader& saved, const std::string& prefix) {
  tf::tstring obstacle;
  if (saved.Contains(prefix, kObstacle))
    saved.ReadScalar(prefix, kObstacle, &obstacle).IgnoreError();
  return obstacle;
}

absl::Status Cursor::Mark(const std::string& obstacle, SavedState* position) const {
  return obstacle.empty() ? absl::OkStatus() : position->WriteScalar(prefix_, kObstacle, obstacle);
}

absl::Status Cursor::Restore(data::IteratorContext* ctx, const data::DatasetBase& pipeline,
                             const data::IteratorBase& parent, data::IteratorStateReader* saved) {
  const bool has_counts = counters_ != nullptr && saved->Contains(prefix_, kFirstCounts);
  lacks_counters_ = counters_ != nullptr && !has_counts && counters_->restarts();
  if (has_counts) {
    TDB_RETURN_IF_ERROR(saved->ReadTensor(prefix_, kFirstCounts, &first_counts_));
    TDB_RETURN_IF_ERROR(counters_->Write(first_counts_));
  }
  const bool at_beginning = saved->Contains(prefix_, kAtBeginning);
  data::IteratorContext::Params params(ctx);
  params.is_restoring = !at_beginning;
  params.warm_start = false;  // No thread may take an order before the counters are set.
  data::IteratorContext quiet(std::move(params));
  TDB_RETURN_IF_ERROR(pipeline.MakeIterator(&quiet, &parent, prefix_, &iterator_));
  if (at_beginning) {  // A reader has yet to take its epoch, and fit sets the counters meanwhile.
    if (has_counts) {
      TDB_ASSIGN_OR_RETURN(restored_counts_, counters_->Read());
    }
    return absl::OkStatus();
  }
  TDB_RETURN_IF_ERROR(static_cast<data::Checkpointable&>(*iterator_).Restore(&quiet, saved));
  ctx->MergeCheckpoint(quiet.checkpoint());
  if (!has_counts) return absl::OkStatus();
  TDB_RETURN_IF_ERROR(saved->ReadTensor(prefix_, kCounts, &restored_counts_.emplace()));
  return counters_->Write(*restored_counts_);
}

absl::Status Cursor::Next(data::IteratorContext* ctx, std::vector<tf::Tensor>* row, bool* end) {
  // The iterator that a restore replaces may have gone on reading ahead until that returned.
  if (restored_counts_) {
    TDB_RETURN_IF_ERROR(counters_->Write(*std::exchange(restored_counts_, std::nullopt)));
  }
  return iterator_->GetNext(ctx, row, end);
}

absl::StatusOr<Cursor::Position> Cursor::Tell(data::SerializationContext* ctx) {
  Position position{{}, obstacle_};
  TDB_RETURN_IF_ERROR(SaveWithCounters(ctx, &position.state));
  for (const auto& [name, entry] : position.state.entries()) {
    // That of a snapshot in the pipeline, which is being written too.
    if (entry.key == kObstacle) position.obstacle = entry.value.scalar<tf::tstring>()();
  }
  std::vector<absl::string_view> names = position.state.Names();
  position.holds_error = HoldsError(names);
  position.mixtures = MixturesIn(std::move(names));
  TDB_RETURN_IF_ERROR(Mark(position.obstacle, &position.state));
  return position;
}

// A thread that reads ahead may start a stage at any time. The counts fit the state if none has
// moved during the save, which they stop doing once the buffers are full.
absl::Status Cursor::SaveWithCounters(data::SerializationContext* ctx, SavedState* state) {
  data::Checkpointable& iterator = *iterator_;
  if (counters_ == nullptr) return iterator.Save(ctx, state);
  TDB_ASSIGN_OR_RETURN(tf::Tensor counts, counters_->Read());
  for (tf::Tensor before;
       !before.IsSameSize(counts) || before.tensor_data() != counts.tensor_data();) {
    before = counts;
    *state = SavedState();
    TDB_RETURN_IF_ERROR(iterator.Save(ctx, state));
    TDB_ASSIGN_OR_RETURN(counts, counters_->Read());
  }
  TDB_RETURN_IF_ERROR(state->WriteTensor(prefix_, kCounts, restored_counts_.value_or(counts)));
  return state->WriteTensor(prefix_, kFirstCounts, first_counts_);
}

absl::StatusOr<SavedState> Cursor::Beginning() const {
  SavedState state;
  TDB_RETURN_IF_ERROR(state.WriteScalar(prefix_, kAtBeginning, int64_t{1}));
  TDB_RETURN_IF_ERROR(Mark(obstacle_, &state));
  if (counters_ != nullptr) {
    TDB_RETURN_IF_ERROR(state.WriteTensor(prefix_, kFirstCounts, first_counts_));
  }
  return state;
}

}  // namespace tf_databuf
