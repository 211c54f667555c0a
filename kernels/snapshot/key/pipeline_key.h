// The key of a snapshot: the name of the folder that holds a pipeline's rows.
//
// It comes about in two steps. The structure, the constants and the Python code are hashed once,
// before tf.data rewrites anything. Variables, tables and source files can change at any time, so
// they are looked at when the first element is asked for, and again before the commit.

#ifndef KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_
#define KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "tensorflow/core/data/captured_function.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

struct ResolvedKey {
  std::string name;  // "<pipeline part>-<sources part>", both hexadecimal.
  Json::Value ingredients;
};

// Immutable, and cheap to copy.
class PipelineKey {
 public:
  // `shard_func` may be null. `code` holds Python's (token, digest) pairs, flattened. Under a
  // named key it is empty, and then a part that cannot be hashed fails only Resolve().
  static absl::StatusOr<PipelineKey> Compute(tensorflow::OpKernelContext* ctx,
                                             const tensorflow::data::DatasetBase* input,
                                             const tensorflow::data::CapturedFunction* shard_func,
                                             const std::vector<std::string>& code);

  // The key as part of a graph, where it outlasts rewrites: strings, then resource handles.
  std::vector<tensorflow::Tensor> ToTensors() const;
  static absl::StatusOr<PipelineKey> FromTensors(const std::vector<tensorflow::Tensor>& tensors);

  // Names the folder under `root` to read or write. Without `check_sources` no source file is
  // touched, and the newest snapshot of the pipeline serves.
  absl::StatusOr<ResolvedKey> Resolve(tensorflow::data::IteratorContext* ctx,
                                      const std::string& root, bool check_sources) const;

  // FailedPrecondition naming what has changed since Resolve() gave `ingredients`.
  absl::Status Confirm(tensorflow::data::IteratorContext* ctx,
                       const Json::Value& ingredients) const;

  // An op in a function of the input, such as a random one, whose state no iterator's checkpoint
  // holds, or "".
  std::string RandomOp() const;

  // The pipeline's GraphDef as text, without the values of large constants.
  std::string Description() const;

 private:
  struct Parts;

  explicit PipelineKey(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

// How `key` differs from the nearest finished snapshot under `root`, as a line for the log. Empty
// if there is none.
std::string ExplainWrite(const std::string& root, const ResolvedKey& key);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_
