#include "kernels/core/buffer/buffer.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// How much ReadFrozen copies before it lets other calls in.
constexpr int64_t kBytesPerLock = 256 << 10;

}  // namespace

Buffer::Balance Buffer::balance() const {
  MutexLock lock(mutex_);
  return {ring_.size(), credit_};
}

absl::Status Buffer::Add(InputColumns columns, int64_t rows) {
  MutexLock lock(mutex_);
  return Append(columns, rows);
}

absl::Status Buffer::Update(absl::Span<const int64_t> ids, absl::Span<const double> priorities) {
  return absl::InvalidArgumentError("this buffer has no priorities.");
}

void Buffer::Clear() {
  MutexLock lock(mutex_);
  ring_.Clear();
  credit_ = 0;
  ClearMetadata();
}

absl::Status Buffer::Read(absl::Span<const int64_t> indices, OutputColumns columns) const {
  std::vector<RingRow> rows(indices.size());
  MutexLock lock(mutex_);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= ring_.size()) {
      // Not OutOfRange, which tf.data would take for the end of its input.
      return absl::InvalidArgumentError(absl::StrCat(
          "\"indices\" has ", indices[i], ", but the rows held are [0, ", ring_.size(), ")."));
    }
    rows[i] = lanes().RowAt(indices[i]);
  }
  Gather(rows, columns);
  return absl::OkStatus();
}

absl::Status Buffer::ReadAll(Allocator<std::vector<void*>> allocate) const {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const std::vector<void*> columns, allocate(ring_.size()));
  const RingLanes& held = lanes();
  std::vector<int64_t> all;
  all.reserve(held.size());
  ForEachRow(held.all(), [&](RingRow row) { all.push_back(held.SlotOf(row)); });
  slots().Gather(all, columns);
  return absl::OkStatus();
}

absl::Status Buffer::Sample(int64_t count, OutputColumns columns) {
  std::vector<RingRow> rows(count);
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  const uint64_t key = DrawKey();
  for (int64_t i = 0; i < count; ++i) rows[i] = lanes().RowAt(Below(Derive(key, i), ring_.size()));
  Gather(rows, columns);
  FinishDraw(count);
  return absl::OkStatus();
}

absl::StatusOr<BufferState> Buffer::Export(Allocator<OutputRecords> allocate) const {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const OutputRecords to, allocate(ring_.size()));
  const Ring& ring = ring_;
  int64_t index = 0;
  ForEachRow(ring.lanes().all(),
             [&](RingRow row) { ring.slots().Export(ring.lanes().SlotOf(row), to, index++); });
  return State();
}

absl::Status Buffer::Import(const BufferState& state, InputRecords from, int64_t rows) {
  {
    MutexLock lock(mutex_);
    if (!lanes().CanRestore(state.lanes) || state.rows() != rows) return MisfitStateError();
  }
  TDB_ASSIGN_OR_RETURN(Ring ring, BlankFor(state));
  int64_t index = 0;
  ForEachRow(state.lanes, [&](RingRow row) { ring.Import(row, from, index++); });
  Adopt(state, std::move(ring));
  return absl::OkStatus();
}

Buffer::Frozen Buffer::Freeze() {
  MutexLock lock(mutex_);
  return {State(), ring_.Freeze(), imports_};
}

absl::Status Buffer::ReadFrozen(Moment& moment, absl::Span<const RowRun> runs,
                                OutputRecords to) const {
  const int64_t row_bytes = record_bytes_ + strings_per_row_ * sizeof(tensorflow::tstring);
  const int64_t rows_per_lock = 1 + kBytesPerLock / std::max<int64_t>(row_bytes, 1);
  int64_t row = 0;
  for (RowRun run : runs) {
    while (run.first < run.end) {
      const int64_t rows = std::min(run.end - run.first, rows_per_lock);
      MutexLock lock(mutex_);
      TDB_RETURN_IF_ERROR(moment.Read({run.lane, run.first, run.first + rows}, to, row));
      run.first += rows;
      row += rows;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Ring> Buffer::BlankFor(const BufferState& state) const {
  MutexLock lock(mutex_);
  if (!lanes().CanRestore(state.lanes) || !std::isfinite(state.credit) ||
      !HasValidMetadata(state)) {
    return MisfitStateError();
  }
  return ring_.Blank(state.lanes);
}

int64_t Buffer::Adopt(const BufferState& state, Ring ring) {
  MutexLock lock(mutex_);
  std::swap(ring_, ring);  // The old rows are freed outside the lock.
  seed_ = state.seed;
  draws_ = state.draws;
  credit_ = limit_.samples_per_insert > 0 ? state.credit : 0;
  ClearMetadata();
  ImportMetadata(state);
  return ++imports_;
}

absl::Status Buffer::CheckNotEmpty() const {
  if (ring_.size() > 0) return absl::OkStatus();
  return absl::FailedPreconditionError("cannot sample from an empty buffer. Add rows first.");
}

absl::Status Buffer::Append(InputColumns columns, int64_t rows) {
  const double earned = limit_.Earned(ring_.size(), rows);
  TDB_RETURN_IF_ERROR(ring_.Append(columns, rows));
  credit_ += earned;
  return absl::OkStatus();
}

absl::Status Buffer::AppendTo(absl::Span<const int64_t> lanes, InputColumns columns) {
  const double earned = limit_.Earned(ring_.size(), lanes.size());
  TDB_RETURN_IF_ERROR(ring_.AppendTo(lanes, columns));
  credit_ += earned;
  return absl::OkStatus();
}

void Buffer::FinishDraw(int64_t samples) {
  ++draws_;
  credit_ -= limit_.Cost(samples);
}

void Buffer::Gather(absl::Span<const RingRow> rows, OutputColumns columns) const {
  std::vector<int64_t> theirs(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) theirs[i] = lanes().SlotOf(rows[i]);
  slots().Gather(theirs, columns);
}

BufferState Buffer::State() const {
  BufferState state{lanes().all(), seed_, draws_, credit_};
  ExportMetadata(state);
  return state;
}

}  // namespace tf_databuf
