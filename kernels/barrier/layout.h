// What a barrier holds, and the checks of tensors against that.

#ifndef KERNELS_BARRIER_LAYOUT_H_
#define KERNELS_BARRIER_LAYOUT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/barrier/rows.h"
#include "kernels/core/barrier/segment_queue.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/framework/types.h"

namespace tf_databuf {

using Sequence = SegmentQueue<tf::Tensor>::Sequence;
using TensorSegment = SegmentQueue<tf::Tensor>::Segment;

// The components of a plain barrier's tuples. Or, if `num_unroll` is not 0, those of a state
// saver: sequences, then context, then states.
struct TupleLayout {
  tf::DataTypeVector dtypes;
  std::vector<tf::PartialTensorShape> shapes;  // Without batch and time.
  std::vector<std::string> names;
  int32_t num_unroll = 0;
  int32_t num_sequences = 0;
  int32_t num_states = 0;
  int64_t capacity = 0;
  bool lockstep = false;  // As in SegmentQueueOptions. Such sequences also come unpadded.

  int size() const { return dtypes.size(); }
  int first_state() const { return size() - num_states; }
  bool has_segments() const { return num_unroll != 0; }

  absl::Status Validate() const;
  bool operator==(const TupleLayout& other) const;

  // Equal for two layouts exactly if the contents of one can be the contents of the other.
  std::string Signature() const;

  // Checks one tuple's or sequence's value of a component.
  absl::Status Check(int component, const tf::Tensor& value) const;

  // Checks a batch of `num_rows` values of a component other than a sequence.
  absl::Status CheckBatch(int component, const tf::Tensor& batch, int64_t num_rows) const;

  // Checks that two checked values of a component can be in one batch.
  absl::Status CheckFit(int component, const tf::Tensor& a, const tf::Tensor& b) const;

  // The batch of checked values that fit each other; of their segments, for a sequence.
  absl::StatusOr<tf::Tensor> Batch(int component, absl::Span<const BatchRow> rows) const;

  // Checks a value for every component, and gives the first segment, without an index.
  absl::StatusOr<TensorSegment> FirstSegment(std::string key, int64_t length,
                                             std::vector<tf::Tensor> values) const;
};

// The dimensions with spaces between them.
std::string Dimensions(const tf::Tensor& tensor);

}  // namespace tf_databuf

#endif  // KERNELS_BARRIER_LAYOUT_H_
