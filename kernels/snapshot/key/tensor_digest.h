// Digests of tensors' values, whatever memory or encoding holds them.

#ifndef KERNELS_SNAPSHOT_KEY_TENSOR_DIGEST_H_
#define KERNELS_SNAPSHOT_KEY_TENSOR_DIGEST_H_

#include "absl/status/statusor.h"
#include "kernels/core/key/digest.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

// Covers dtype, shape and values. Resources and datasets are refused.
absl::StatusOr<Digest> DigestOfTensor(const tensorflow::Tensor& tensor);

// Covers the values at the flat positions [first, last) only.
absl::StatusOr<Digest> DigestOfValues(const tensorflow::Tensor& tensor, int64_t first,
                                      int64_t last);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_TENSOR_DIGEST_H_
