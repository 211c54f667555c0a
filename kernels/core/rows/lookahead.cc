#include "kernels/core/rows/lookahead.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Enough to fill a disk's queue, and little enough to stay in the page cache until it is read.
constexpr int64_t kMaxRowsAhead = 1024;
constexpr int64_t kMaxBytesAhead = 8 << 20;

// A look takes a few microseconds.
constexpr std::chrono::milliseconds kBetweenLooks{2};
constexpr int kWarmSamples = 2;

// Fetching rows that are in memory costs far less than waiting for one that is not.
constexpr int kQuietSteps = 16;
constexpr int kColdSamples = 8;

// Never 0, so that the steps ahead are bounded too.
int64_t RowsReadBy(const BatchRows& step) {
  return std::max<int64_t>(step.rows.size() + step.fragments.size(), 1);
}

int64_t RowsAhead(const RowSource& source) {
  const int64_t row_bytes = source.bytes / std::max<int64_t>(source.rows(), 1) + 1;
  return std::clamp<int64_t>(kMaxBytesAhead / row_bytes, 1, kMaxRowsAhead);
}

}  // namespace

void Lookahead::Wanted::Add(const BatchRows& step) {
  rows.insert(rows.end(), step.rows.begin(), step.rows.end());
  for (const Fragment& fragment : step.fragments) documents.push_back(fragment.row);
}

Lookahead::Lookahead(const Plan& plan, std::unique_ptr<Plan::Epoch> epoch, RowReader& rows,
                     RowReader* documents)
    : plan_(plan),
      epoch_(std::move(epoch)),
      rows_(rows),
      documents_(documents),
      max_rows_(RowsAhead(rows.source())) {}

absl::Status Lookahead::Skip(int64_t* position, BatchRows* step) {
  if (*position != expected_) {
    planned_.clear();
    planned_rows_ = rows_in_turn_ = 0;
  }
  expected_ = -1;
  if (planned_.empty()) {
    step->Clear();
    TDB_RETURN_IF_ERROR(epoch_->Next(position, step));
  } else {
    *position = planned_.front().next;
    *step = std::move(planned_.front().step);
    planned_.pop_front();
    planned_rows_ -= RowsReadBy(*step);
  }
  expected_ = *position;
  return absl::OkStatus();
}

absl::Status Lookahead::Next(int64_t* position, BatchRows* step) {
  const bool was_planned = *position == expected_ && !planned_.empty();
  TDB_RETURN_IF_ERROR(Skip(position, step));
  if (!step->upcoming.empty()) {
    loads_ranges_ = rows_.Prefetch(step->upcoming);
    if (documents_ != nullptr) loads_ranges_ |= documents_->Prefetch(step->upcoming);
  }
  if (loads_ranges_) return absl::OkStatus();
  const int patience = patience_;
  Watch(*step);
  if (was_planned) patience_ = patience;  // Its pages tell only whether they came, and stayed.
  if (patience_ > 0) PlanAhead(*position);
  rows_in_turn_ = std::min(rows_in_turn_ + RowsReadBy(*step), max_rows_);
  return absl::OkStatus();
}

void Lookahead::Watch(const BatchRows& step) {
  if (patience_ == 0 && Clock::now() < next_look_) return;
  Wanted wanted;
  wanted.Add(step);
  if (InMemory(wanted, kWarmSamples)) {
    patience_ = std::max(patience_ - 1, 0);
    next_look_ = Clock::now() + kBetweenLooks;
    return;
  }
  patience_ = kQuietSteps;
  rows_.Fetch(wanted.rows, RowReader::When::kNow);
  if (documents_ != nullptr) documents_->Fetch(wanted.documents, RowReader::When::kNow);
}

// The distance grows with the rows that came in turn, so that little is wasted on a reader that
// takes one batch, or whose steps are dealt out by tf.data service.
void Lookahead::PlanAhead(int64_t position) {
  const int64_t distance = std::min(2 * rows_in_turn_, max_rows_);
  if (planned_rows_ > distance - distance / 4) return;
  if (!planned_.empty()) position = planned_.back().next;
  Wanted wanted;
  while (planned_rows_ < distance && plan_.StepsFrom(position) > 0) {
    Planned planned{position, {}};
    // The error comes again in its turn.
    if (!epoch_->Next(&planned.next, &planned.step).ok()) break;
    position = planned.next;
    wanted.Add(planned.step);
    planned_rows_ += RowsReadBy(planned.step);
    planned_.push_back(std::move(planned));
  }
  if (wanted.size() == 0) return;
  patience_ = InMemory(wanted, kColdSamples) ? patience_ - 1 : kQuietSteps;
  rows_.Fetch(wanted.rows, RowReader::When::kInBackground);
  if (documents_ != nullptr) documents_->Fetch(wanted.documents, RowReader::When::kInBackground);
}

bool Lookahead::InMemory(const Wanted& wanted, int samples) {
  return rows_.InMemory(wanted.rows, samples) &&
         (documents_ == nullptr || documents_->InMemory(wanted.documents, samples));
}

}  // namespace tf_databuf
