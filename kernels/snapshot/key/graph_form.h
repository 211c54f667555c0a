// A live dataset as a GraphDef, with its large tensors and resources beside it and not copied.

#ifndef KERNELS_SNAPSHOT_KEY_GRAPH_FORM_H_
#define KERNELS_SNAPSHOT_KEY_GRAPH_FORM_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorflow/core/data/captured_function.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/graph.pb.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

struct GraphForm {
  // `shard_func` may be null.
  static absl::StatusOr<GraphForm> Of(tensorflow::OpKernelContext* ctx,
                                      const tensorflow::data::DatasetBase* dataset,
                                      const tensorflow::data::CapturedFunction* shard_func);

  // The graph as text, without the values of large constants.
  std::string Text() const;

  tensorflow::GraphDef graph;
  std::unique_ptr<tensorflow::FunctionLibraryDefinition> library;
  std::string output;

  // What each placeholder stands for: a tensor, or the nodes of the datasets in that tensor.
  std::map<std::string, tensorflow::Tensor> tensors;
  std::map<std::string, std::vector<std::string>> datasets;

  std::string shard_func;  // Its name in `library`, or empty.
  std::vector<std::string> shard_func_captures;
};

// The dataset that `value` holds, or null.
const tensorflow::data::DatasetBase* DatasetIn(const tensorflow::Variant& value);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_GRAPH_FORM_H_
