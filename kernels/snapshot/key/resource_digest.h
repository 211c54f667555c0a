// The present values of variables and lookup tables.

#ifndef KERNELS_SNAPSHOT_KEY_RESOURCE_DIGEST_H_
#define KERNELS_SNAPSHOT_KEY_RESOURCE_DIGEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/key/digest.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/resource_handle.h"

namespace tf_databuf {

// What to call the resource in a message: "variable scale". Refuses a kind that has no digest.
absl::StatusOr<std::string> ResourceLabel(const tensorflow::ResourceHandle& handle);

absl::StatusOr<Digest> DigestOfResource(tensorflow::data::IteratorContext* ctx,
                                        const tensorflow::ResourceHandle& handle);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_RESOURCE_DIGEST_H_
