#include "kernels/reading/cursor.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"
#include "kernels/core/status.h"

namespace tf_databuf {

namespace tf = ::tensorflow;

void EpochDataset::Cursor::Restore(Bookmark bookmark) {
  at_ = bookmark;
  failed_ = false;
  retries_.Reset();
  pass_.reset();
}

void EpochDataset::Cursor::Begin(const tf::data::IteratorBase* iterator) {
  if (at_.epoch < 0 && HasEpoch()) at_.epoch = dataset_.TakeFirstEpoch(iterator) + at_.epochs_done;
}

absl::StatusOr<bool> EpochDataset::Cursor::Next(tf::Allocator* allocator,
                                                std::vector<tf::Tensor>* out) {
  while (HasEpoch()) {
    TDB_ASSIGN_OR_RETURN(const bool produced, NextInEpoch(allocator, out));
    if (produced) return true;
    MoveTo({at_.epochs_done + 1, 0});
  }
  return false;
}

absl::StatusOr<int64_t> EpochDataset::Cursor::Skip(int64_t wanted) {
  const Place from{at_.epochs_done, at_.position};
  const int64_t left = failed_ ? 0 : dataset_.StepsFrom(from);
  const int64_t skipped = left < 0 ? wanted : std::min(wanted, left);
  if (skipped <= 0) return 0;
  retries_.Reset();
  int64_t steps = skipped;
  MoveTo(dataset_.EpochsOn(from, &steps));
  if (steps == 0) return skipped;
  absl::Status status = pass_ == nullptr ? StartPass() : absl::OkStatus();
  if (status.ok()) status = pass_->Skip(steps, &at_.position);
  if (status.ok()) return skipped;
  MoveTo(from);
  return status;
}

void EpochDataset::Cursor::JumpTo(int64_t epoch, int64_t position) {
  if (std::exchange(at_.epoch, epoch) != epoch) pass_.reset();
  at_.position = position;
}

absl::StatusOr<bool> EpochDataset::Cursor::NextInEpoch(tf::Allocator* allocator,
                                                       std::vector<tf::Tensor>* out) {
  // A retry opens the snapshot anew: a mapping that has failed stays so.
  if (pass_ == nullptr || retries_.retrying()) {
    if (const absl::Status status = StartPass(); pass_ == nullptr) {
      failed_ = !retries_.TryAgain(status);
      return failed_ ? status : WithMeaning(Meaning::kPositionKept, status);
    }
  }
  const int64_t before = at_.position;
  absl::StatusOr<bool> produced = pass_->Next(allocator, &at_.position, out);
  if (!produced.ok()) out->clear();
  if (!retries_.TryAgain(produced.status())) return produced;
  at_.position = before;
  return WithMeaning(Meaning::kPositionKept, produced.status());
}

bool EpochDataset::Cursor::HasEpoch() const {
  return !failed_ && dataset_.steps_per_epoch_ > 0 && dataset_.HasEpoch(at_.epochs_done);
}

void EpochDataset::Cursor::MoveTo(Place place) {
  at_.position = place.position;
  if (place.epochs_done == at_.epochs_done) return;
  pass_.reset();
  at_.epoch += place.epochs_done - at_.epochs_done;
  at_.epochs_done = place.epochs_done;
}

// If it fails, the last pass stays.
absl::Status EpochDataset::Cursor::StartPass() {
  TDB_ASSIGN_OR_RETURN(pass_, Pass::Start(dataset_.reading_, at_.epoch));
  return absl::OkStatus();
}

}  // namespace tf_databuf
