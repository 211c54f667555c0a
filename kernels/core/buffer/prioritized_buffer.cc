#include "kernels/core/buffer/prioritized_buffer.h"

#include <algorithm>
#include <vector>

#include "kernels/core/status.h"

namespace tf_databuf {

absl::Status PrioritizedBuffer::Add(InputColumns columns, int64_t rows) {
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(Append(columns, rows));
  SetNewest(std::vector<double>(std::min(rows, lanes().size()), priorities_.highest()));
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::AddWithPriorities(InputColumns columns,
                                                  absl::Span<const double> priorities) {
  TDB_RETURN_IF_ERROR(Priorities::Check(priorities));
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(Append(columns, priorities.size()));
  SetNewest(priorities);
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::SampleByPriority(OutputColumns columns, const Drawn& drawn) {
  TDB_RETURN_IF_ERROR(drawn.CheckBeta());
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  if (masses_.Total() == 0) {
    return absl::FailedPreconditionError(
        "cannot sample, because every row has priority 0. Add a small constant to priorities.");
  }
  Gather(DrawByMass(lanes(), masses_, DrawKey(), drawn), columns);
  FinishDraw(drawn.ids.size());
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::Update(absl::Span<const int64_t> ids,
                                       absl::Span<const double> priorities) {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const auto rows, priorities_.Update(lanes(), ids, priorities));
  Weigh(rows);
  return absl::OkStatus();
}

void PrioritizedBuffer::SetNewest(absl::Span<const double> priorities) {
  const int64_t count = priorities.size(), first = lanes()[0].next - count;
  for (int64_t i = 0; i < count; ++i) priorities_.Set(lanes(), {0, first + i}, priorities[i]);
  WeighNewest(std::min(count, lanes().size()));
}

void PrioritizedBuffer::WeighNewest(int64_t count) {
  std::vector<RingRow> rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = {0, lanes()[0].next - count + i};
  Weigh(rows);
}

void PrioritizedBuffer::Weigh(absl::Span<const RingRow> rows) {
  std::vector<SumTree::Leaf> leaves(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t slot = lanes().SlotOf(rows[i]);
    leaves[i] = {slot, priorities_.MassIn(slot)};
  }
  masses_.Set(std::move(leaves));
}

void PrioritizedBuffer::ClearMetadata() {
  priorities_.Clear();
  masses_ = SumTree();
}

void PrioritizedBuffer::ExportMetadata(BufferState& state) const {
  priorities_.Export(lanes(), state);
}

bool PrioritizedBuffer::HasValidMetadata(const BufferState& state) const {
  return Priorities::AreValidIn(state) && state.ends.empty();
}

void PrioritizedBuffer::ImportMetadata(const BufferState& state) {
  priorities_.Import(lanes(), state);
  WeighNewest(lanes().size());
}

}  // namespace tf_databuf
