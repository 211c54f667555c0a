// The key of a snapshot: the name of the folder that holds a pipeline's rows.
//
// It comes about in two steps. The structure, the constants and the Python code are hashed once,
// before tf.data rewrites anything. Variables, tables and source files can change at any time, so
// they are looked at when the first element is asked for, and again before the commit. Sources
// that only the pass brings to light are recorded beside the key, and checked with it.

#ifndef KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_
#define KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/json.h"
#include "kernels/snapshot/key/lookup.h"
#include "tensorflow/core/data/captured_function.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

// What a snapshot's op says of its key, apart from its input.
struct KeyOptions {
  std::string root;
  bool check_sources = true;
  std::set<std::string> declared;  // Files, folders and patterns.
  std::set<std::string> tokens;    // Of the input's Python functions.
  std::map<std::string, std::string> python_values;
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

  // The key of rows that Python code makes outside any pipeline.
  static absl::StatusOr<PipelineKey> OfCode(const std::vector<std::string>& code);

  // The key as part of a graph, where it outlasts rewrites: strings, then resource handles.
  std::vector<tensorflow::Tensor> ToTensors() const;
  static absl::StatusOr<PipelineKey> FromTensors(const std::vector<tensorflow::Tensor>& tensors);

  // Names the folder to read or write.
  absl::StatusOr<ResolvedKey> Resolve(tensorflow::data::IteratorContext* ctx,
                                      const KeyOptions& options) const;

  // Adds to a writing pass's ingredients the sources that it has found so far.
  using Amender = std::function<absl::Status(Json::Value& ingredients)>;

  // Watches a pass for as long as the result lives; null if there is nothing to find. `continued`
  // is null, or the saved ingredients of a pass that goes on.
  Amender Watch(const KeyOptions& options, const Json::Value* continued) const;

  // FailedPrecondition naming what has changed since it went into `ingredients`.
  absl::Status Confirm(tensorflow::data::IteratorContext* ctx, const KeyOptions& options,
                       const Json::Value& ingredients) const;

  // The pipeline's GraphDef as text, without the values of large constants.
  std::string Description() const;

 private:
  struct Parts;

  explicit PipelineKey(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

// Resolve() and Confirm() for a name that replaces the key. Only declared sources count with it.
absl::StatusOr<ResolvedKey> ResolveNamed(tensorflow::data::IteratorContext* ctx,
                                         const std::string& name, const KeyOptions& options);
absl::Status ConfirmNamed(tensorflow::data::IteratorContext* ctx, const KeyOptions& options,
                          const Json::Value& ingredients);

// What has changed in the sources that another pass has found, or "".
absl::StatusOr<std::string> ChangeInFoundSources(const KeyOptions& options,
                                                 const Json::Value& ingredients);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_PIPELINE_KEY_H_
