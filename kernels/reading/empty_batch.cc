#include "kernels/reading/empty_batch.h"

#include <string>

#include "kernels/core/status.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace tf_databuf {

namespace tf = ::tensorflow;

absl::StatusOr<EmptyBatch> EmptyBatch::Of(const tf::NodeDef& node) {
  std::vector<std::string> serialized;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "empty_variants", &serialized));
  EmptyBatch batch;
  for (const std::string& bytes : serialized) {
    std::optional<tf::Tensor>& variant = batch.variants_.emplace_back();
    if (bytes.empty()) continue;
    tf::TensorProto proto;
    if (!proto.ParseFromString(bytes) || proto.dtype() != tf::DT_VARIANT ||
        !variant.emplace().FromProto(proto)) {
      return absl::InvalidArgumentError("empty_variants must be serialized variant tensors.");
    }
  }
  return batch;
}

void EmptyBatch::Complete(std::vector<tf::Tensor>* batch) const {
  auto variant = variants_.begin();
  for (tf::Tensor& tensor : *batch) {
    if (tensor.dtype() != tf::DT_VARIANT || variant == variants_.end()) continue;
    tensor = (variant++)->value_or(tensor);
  }
}

}  // namespace tf_databuf
