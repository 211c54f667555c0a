#include "kernels/core/buffer/trajectory_buffer.h"

#include "kernels/core/status.h"

namespace tf_databuf {

absl::Status TrajectoryBuffer::Add(InputColumns columns, int64_t rows) {
  return absl::InvalidArgumentError("a step needs \"is_last\".");
}

absl::Status TrajectoryBuffer::AddStep(InputColumns columns, absl::Span<const double> is_last) {
  if (static_cast<int64_t>(is_last.size()) != num_envs_) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"step\" has ", is_last.size(), " rows, but num_envs is ", num_envs_, "."));
  }
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(ring_.Append(columns, num_envs_));
  MarkNewest(is_last);
  return absl::OkStatus();
}

int64_t TrajectoryBuffer::CountWindows(int64_t length) const {
  MutexLock lock(mutex_);
  int64_t count = 0;
  for (int64_t end = FirstEnd(length); end < ring_.size(); ++end) count += EndsWindow(end, length);
  return count;
}

absl::Status TrajectoryBuffer::SampleWindows(int64_t count, int64_t length, OutputColumns columns) {
  std::vector<int64_t> indices;
  indices.reserve(count * length);
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  TDB_ASSIGN_OR_RETURN(const std::vector<int64_t> ends, DrawEnds(count, length));
  for (int64_t end : ends) {
    for (int64_t back = length - 1; back >= 0; --back) indices.push_back(end - back * num_envs_);
  }
  FinishSample(indices, columns);
  return absl::OkStatus();
}

int64_t TrajectoryBuffer::FirstEnd(int64_t length) const {
  return length > ring_.size() / num_envs_ ? ring_.size() : (length - 1) * num_envs_;
}

// Guessing needs no index for each length, and is quick unless windows are rare. Once it has cost
// about as much as listing all windows, the rest are drawn from that list. Both ways are uniform.
absl::StatusOr<std::vector<int64_t>> TrajectoryBuffer::DrawEnds(size_t count,
                                                                int64_t length) const {
  const int64_t first = FirstEnd(length), candidates = ring_.size() - first;
  const uint64_t key = SampleKey();
  int64_t draws = 0;
  std::vector<int64_t> ends;
  while (ends.size() < count && draws < candidates / 8) {
    const int64_t end = first + Below(Derive(key, draws++), candidates);
    if (EndsWindow(end, length)) ends.push_back(end);
  }
  if (ends.size() == count) return ends;

  std::vector<int64_t> all;
  for (int64_t end = first; end < ring_.size(); ++end) {
    if (EndsWindow(end, length)) all.push_back(end);
  }
  if (all.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot sample, because no episode has ", length, " steps among the ",
        ring_.size() / num_envs_, " held. Add more steps, or ask for a shorter \"length\"."));
  }
  while (ends.size() < count) ends.push_back(all[Below(Derive(key, draws++), all.size())]);
  return ends;
}

void TrajectoryBuffer::MarkNewest(absl::Span<const double> is_last) {
  steps_.resize(ring_.size());
  int64_t index = ring_.size() - static_cast<int64_t>(is_last.size());
  for (double flag : is_last) {
    const Step before = index >= num_envs_ ? steps_[ring_.SlotOf(index - num_envs_)] : Step{0, 0};
    Step& step = steps_[ring_.SlotOf(index++)];
    step.run = before.is_last ? 1 : before.run + 1;
    step.is_last = flag != 0;
  }
}

void TrajectoryBuffer::ClearMarks() { steps_ = std::vector<Step>(); }

std::vector<double> TrajectoryBuffer::ExportMarks() const {
  std::vector<double> marks(ring_.size());
  for (int64_t i = 0; i < ring_.size(); ++i) marks[i] = steps_[ring_.SlotOf(i)].is_last;
  return marks;
}

bool TrajectoryBuffer::AreValidMarks(absl::Span<const double> marks, int64_t rows) const {
  return static_cast<int64_t>(marks.size()) == rows && rows % num_envs_ == 0;
}

void TrajectoryBuffer::ImportMarks(absl::Span<const double> marks) {
  MarkNewest(marks.last(ring_.size()));
}

}  // namespace tf_databuf
