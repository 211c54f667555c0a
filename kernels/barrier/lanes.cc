#include "kernels/barrier/lanes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {

Lanes::Lanes(tf::DataTypeVector dtypes, int64_t batch_size, int64_t num_unroll)
    : dtypes_(std::move(dtypes)), num_unroll_(num_unroll), lanes_(batch_size) {}

absl::Status Lanes::Fill(int64_t row, std::vector<tf::Tensor> components, int64_t position) {
  if (!std::equal(components.begin(), components.end(), dtypes_.begin(), dtypes_.end(),
                  [](auto& tensor, auto dtype) { return tensor.dtype() == dtype; })) {
    return absl::InvalidArgumentError(absl::StrCat("segment: a sequence does not have the dtypes ",
                                                   tf::DataTypeVectorString(dtypes_), "."));
  }
  std::optional<int64_t> length;
  for (const tf::Tensor& tensor : components) {
    if (tensor.dims() == 0) continue;
    if (length && *length != tensor.dim_size(0)) {
      return absl::InvalidArgumentError(
          absl::StrCat("segment: the components of one sequence have ", *length, " and ",
                       tensor.dim_size(0), " steps. All but scalars need time as the first axis."));
    }
    length = tensor.dim_size(0);
  }
  if (!length) return absl::InvalidArgumentError("segment: an element has only scalars.");
  if (position >= *length) return absl::OkStatus();

  for (size_t i = 0; model_ != nullptr && i < components.size(); ++i) {
    const tf::Tensor &ours = components[i], &theirs = model_->components[i];
    if (!SameButForTime(ours, theirs)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "segment: sequences of shapes ", theirs.shape().DebugString(), " and ",
          ours.shape().DebugString(), " cannot be in one batch. Only their lengths may differ."));
    }
  }
  lanes_[row] = {std::move(components), *length, position};
  model_ = &lanes_[row];
  return absl::OkStatus();
}

absl::StatusOr<std::vector<tf::Tensor>> Lanes::Advance() {
  std::vector<tf::Tensor> batch;
  std::vector<BatchRow> rows(lanes_.size());
  for (size_t i = 0; i < dtypes_.size(); ++i) {
    std::transform(lanes_.begin(), lanes_.end(), rows.begin(), [i](const Lane& lane) {
      return lane.busy() ? BatchRow{&lane.components[i], lane.position} : BatchRow{};
    });
    if (model_->components[i].dims() == 0) {
      TDB_ASSIGN_OR_RETURN(batch.emplace_back(), Stack(dtypes_[i], {}, rows));
    } else {
      TDB_ASSIGN_OR_RETURN(const tf::TensorShape step, InnerShape(model_->components[i]));
      TDB_ASSIGN_OR_RETURN(batch.emplace_back(), StackSteps(dtypes_[i], step, rows, num_unroll_));
    }
  }

  const std::vector<BatchRow> zeros(lanes_.size());
  TDB_ASSIGN_OR_RETURN(tf::Tensor starts, Stack(tf::DT_BOOL, {}, zeros));
  TDB_ASSIGN_OR_RETURN(tf::Tensor ends, Stack(tf::DT_BOOL, {}, zeros));
  TDB_ASSIGN_OR_RETURN(tf::Tensor mask, StackSteps(tf::DT_BOOL, {}, zeros, num_unroll_));
  model_ = nullptr;
  for (int64_t row = 0; row < size(); ++row) {
    Lane& lane = lanes_[row];
    if (!lane.busy()) continue;
    const int64_t steps = std::min(num_unroll_, lane.length - lane.position);
    std::fill_n(mask.flat<bool>().data() + row * num_unroll_, steps, true);
    starts.flat<bool>()(row) = lane.position == 0;
    lane.position += steps;
    ends.flat<bool>()(row) = !lane.busy();
    if (lane.busy()) {
      model_ = &lane;
    } else {
      lane = {};
    }
  }
  batch.insert(batch.end(), {starts, ends, mask});
  return batch;
}

void Lanes::Clear() {
  std::fill(lanes_.begin(), lanes_.end(), Lane{});
  model_ = nullptr;
}

}  // namespace tf_databuf
