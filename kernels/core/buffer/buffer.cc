#include "kernels/core/buffer/buffer.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kMaxId = int64_t{1} << 62;

}  // namespace

int64_t Buffer::size() const {
  MutexLock lock(mutex_);
  return ring_.size();
}

absl::Status Buffer::Add(InputColumns columns, int64_t rows) {
  MutexLock lock(mutex_);
  return ring_.Append(columns, rows);
}

void Buffer::Clear() {
  MutexLock lock(mutex_);
  ring_.Clear();
  ClearMarks();
}

absl::Status Buffer::Read(absl::Span<const int64_t> indices, OutputColumns columns) const {
  MutexLock lock(mutex_);
  for (int64_t index : indices) {
    if (index < 0 || index >= ring_.size()) {
      // Not OutOfRange, which tf.data would take for the end of its input.
      return absl::InvalidArgumentError(absl::StrCat(
          "\"indices\" has ", index, ", but the rows held are [0, ", ring_.size(), ")."));
    }
  }
  ring_.Gather(indices, columns);
  return absl::OkStatus();
}

absl::Status Buffer::ReadAll(Allocator<std::vector<void*>> allocate) const {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const std::vector<void*> columns, allocate(ring_.size()));
  std::vector<int64_t> indices(ring_.size());
  std::iota(indices.begin(), indices.end(), 0);
  ring_.Gather(indices, columns);
  return absl::OkStatus();
}

absl::Status Buffer::Sample(int64_t rows, OutputColumns columns) {
  std::vector<int64_t> indices(rows);
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  const uint64_t key = SampleKey();
  for (int64_t i = 0; i < rows; ++i) indices[i] = Below(Derive(key, i), ring_.size());
  FinishSample(indices, columns);
  return absl::OkStatus();
}

absl::StatusOr<BufferState> Buffer::Export(Allocator<Destination> allocate) const {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const Destination destination, allocate(ring_.size()));
  ring_.Export(destination.records, destination.strings);
  return BufferState{ring_.position(), seed_, samples_drawn_, ExportMarks()};
}

absl::Status Buffer::Import(const BufferState& state, const char* records,
                            const tensorflow::tstring* strings) {
  const auto [size, next_id, oldest_slot] = state.position;
  if (next_id < size || next_id > kMaxId || oldest_slot < 0 ||
      oldest_slot >= std::max<int64_t>(size, 1) || !AreValidMarks(state.marks, size)) {
    return absl::DataLossError("the checkpoint's state does not fit its rows.");
  }
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(ring_.Import(state.position, records, strings));
  seed_ = state.seed;
  samples_drawn_ = state.samples_drawn;
  ClearMarks();
  ImportMarks(state.marks);
  return absl::OkStatus();
}

absl::Status Buffer::CheckNotEmpty() const {
  if (ring_.size() > 0) return absl::OkStatus();
  return absl::FailedPreconditionError("cannot sample from an empty buffer. Add rows first.");
}

void Buffer::FinishSample(absl::Span<const int64_t> indices, OutputColumns columns) {
  ring_.Gather(indices, columns);
  ++samples_drawn_;
}

}  // namespace tf_databuf
