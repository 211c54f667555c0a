// The batch of no rows, for sparse and ragged columns.

#ifndef KERNELS_READING_EMPTY_BATCH_H_
#define KERNELS_READING_EMPTY_BATCH_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

// tf.data works out such a batch's rank and inner shape from the variants of its rows, and so fails
// if there are none. It also takes a whole batch encoded as one value, and the op's attribute
// `empty_variants` holds those. Immutable.
class EmptyBatch {
 public:
  static absl::StatusOr<EmptyBatch> Of(const tensorflow::NodeDef& node);

  // Replaces the variant tensors among those that were gathered for no rows.
  void Complete(std::vector<tensorflow::Tensor>* batch) const;

 private:
  std::vector<std::optional<tensorflow::Tensor>> variants_;
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_EMPTY_BATCH_H_
