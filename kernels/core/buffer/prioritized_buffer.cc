#include "kernels/core/buffer/prioritized_buffer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::Status CheckPriorities(absl::Span<const double> priorities) {
  for (size_t i = 0; i < priorities.size(); ++i) {
    if (!(priorities[i] >= 0 && priorities[i] <= PrioritizedBuffer::kMaxPriority)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"priorities\" has ", priorities[i], " at position ", i,
          ", but a priority must be a number from 0 to ", PrioritizedBuffer::kMaxPriority, "."));
    }
  }
  return absl::OkStatus();
}

double MassOf(double priority, double alpha) {
  if (priority == 0) return 0;
  return std::max(std::pow(priority, alpha), std::numeric_limits<double>::min());
}

// Scales 64 random bits to [0, 1).
double Fraction(uint64_t bits) { return (bits >> 11) * 0x1p-53; }

}  // namespace

absl::Status PrioritizedBuffer::Add(InputColumns columns, int64_t rows) {
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(ring_.Append(columns, rows));
  SetNewest(std::vector<double>(std::min(rows, ring_.size()), highest_));
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::AddWithPriorities(InputColumns columns,
                                                  absl::Span<const double> priorities) {
  TDB_RETURN_IF_ERROR(CheckPriorities(priorities));
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(ring_.Append(columns, priorities.size()));
  SetNewest(priorities);
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::SampleByPriority(double beta, OutputColumns columns,
                                                 absl::Span<int64_t> ids,
                                                 absl::Span<float> weights) {
  if (!(beta >= 0 && std::isfinite(beta))) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"beta\" is ", beta, ", but must be finite and not negative."));
  }
  std::vector<double> points(ids.size());
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  const double total = masses_.Total(), least = masses_.Least();
  if (total == 0) {
    return absl::FailedPreconditionError(
        "cannot sample, because every row has priority 0. Add a small constant to priorities.");
  }
  const uint64_t key = SampleKey();
  for (size_t i = 0; i < points.size(); ++i) points[i] = Fraction(Derive(key, i)) * total;

  std::vector<int64_t> indices = masses_.Find(std::move(points));
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t slot = indices[i];
    indices[i] = ring_.IndexOf(slot);
    ids[i] = ring_.oldest_id() + indices[i];
    weights[i] = std::pow(least / masses_.mass(slot), beta);
  }
  FinishSample(indices, columns);
  return absl::OkStatus();
}

absl::Status PrioritizedBuffer::Update(absl::Span<const int64_t> ids,
                                       absl::Span<const double> priorities) {
  TDB_RETURN_IF_ERROR(CheckPriorities(priorities));
  MutexLock lock(mutex_);
  const int64_t next_id = ring_.position().next_id;
  for (int64_t id : ids) {
    if (id < 0 || id >= next_id) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"ids\" has ", id, ", but the ids given out so far are [0, ", next_id, ")."));
    }
  }
  std::vector<SumTree::Leaf> leaves;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < ring_.oldest_id()) continue;
    leaves.push_back({ring_.SlotOf(ids[i] - ring_.oldest_id()), priorities[i]});
    highest_ = std::max(highest_, priorities[i]);
  }
  SetPriorities(std::move(leaves));
  return absl::OkStatus();
}

void PrioritizedBuffer::SetPriorities(std::vector<SumTree::Leaf> leaves) {
  // In a loop of their own, the cache misses overlap.
  for (const auto [slot, priority] : leaves) priorities_[slot] = priority;
  for (SumTree::Leaf& leaf : leaves) leaf.mass = MassOf(leaf.mass, alpha_);
  masses_.Set(std::move(leaves));
}

void PrioritizedBuffer::SetNewest(absl::Span<const double> priorities) {
  priorities_.resize(ring_.size());
  std::vector<SumTree::Leaf> leaves;
  int64_t index = ring_.size() - static_cast<int64_t>(priorities.size());
  for (double priority : priorities) {
    if (index >= 0) leaves.push_back({ring_.SlotOf(index), priority});
    highest_ = std::max(highest_, priority);
    ++index;
  }
  SetPriorities(std::move(leaves));
}

void PrioritizedBuffer::ClearMarks() {
  highest_ = 1;
  priorities_ = std::vector<double>();
  masses_ = SumTree();
}

std::vector<double> PrioritizedBuffer::ExportMarks() const {
  std::vector<double> marks(1 + ring_.size(), highest_);
  for (int64_t i = 0; i < ring_.size(); ++i) marks[1 + i] = priorities_[ring_.SlotOf(i)];
  return marks;
}

bool PrioritizedBuffer::AreValidMarks(absl::Span<const double> marks, int64_t rows) const {
  return static_cast<int64_t>(marks.size()) == 1 + rows && CheckPriorities(marks).ok();
}

void PrioritizedBuffer::ImportMarks(absl::Span<const double> marks) {
  highest_ = marks[0];
  SetNewest(marks.subspan(1));
}

}  // namespace tf_databuf
