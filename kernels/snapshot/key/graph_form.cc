#include "kernels/snapshot/key/graph_form.h"

#include <utility>

#include "kernels/core/status.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/graph/graph.h"
#include "tensorflow/core/graph/graph_def_builder.h"
#include "tensorflow/core/platform/protobuf.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using tf::data::DatasetBase;

constexpr size_t kMaxShownConstantBytes = 256;

std::vector<const DatasetBase*> DatasetsIn(const tf::Tensor& tensor) {
  std::vector<const DatasetBase*> datasets;
  for (int64_t i = 0; tensor.dtype() == tf::DT_VARIANT && i < tensor.NumElements(); ++i) {
    datasets.push_back(DatasetIn(tensor.flat<tf::Variant>()(i)));
    if (datasets.back() == nullptr) return {};
  }
  return datasets;
}

void CutLargeConstants(tf::protobuf::RepeatedPtrField<tf::NodeDef>& nodes) {
  for (tf::NodeDef& node : nodes) {
    for (auto& [name, value] : *node.mutable_attr()) {
      if (!value.has_tensor() || value.ByteSizeLong() <= kMaxShownConstantBytes) continue;
      tf::TensorProto outline;
      outline.set_dtype(value.tensor().dtype());
      *outline.mutable_tensor_shape() = value.tensor().tensor_shape();
      *value.mutable_tensor() = std::move(outline);
    }
  }
}

}  // namespace

const DatasetBase* DatasetIn(const tf::Variant& value) {
  if (value.TypeName() != "tensorflow::DatasetVariantWrapper") return nullptr;
  tf::Tensor scalar(tf::DT_VARIANT, {});
  scalar.scalar<tf::Variant>()() = value;
  DatasetBase* dataset = nullptr;
  return tf::data::GetDatasetFromVariantTensor(scalar, &dataset).ok() ? dataset : nullptr;
}

absl::StatusOr<GraphForm> GraphForm::Of(tf::OpKernelContext* ctx, const DatasetBase* dataset,
                                        const tf::data::CapturedFunction* shard_func) {
  std::vector<std::pair<std::string, tf::Tensor>> placeholders;
  tf::data::SerializationContext::Params params(ctx);
  params.input_list = &placeholders;
  params.is_graph_rewrite = true;
  params.external_state_policy = tf::data::ExternalStatePolicy::POLICY_IGNORE;
  tf::data::SerializationContext serialization(params);
  tf::GraphDefBuilder graph_builder;
  DatasetBase::DatasetGraphDefBuilder builder(&graph_builder);

  GraphForm form;
  tf::Node* node = nullptr;
  TDB_RETURN_IF_ERROR(builder.AddInputDataset(&serialization, dataset, &node));
  form.output = node->name();
  if (shard_func != nullptr) {
    std::vector<tf::Node*> captures;
    tf::DataTypeVector types;
    TDB_RETURN_IF_ERROR(shard_func->AddToGraph(&serialization, &builder, &captures, &types));
    form.shard_func = shard_func->func().name();
    for (const tf::Node* capture : captures) form.shard_func_captures.push_back(capture->name());
  }

  // Captured datasets come as placeholders, and adding their graphs can bring further ones.
  for (size_t i = 0; i < placeholders.size(); ++i) {
    const auto [name, tensor] = placeholders[i];
    form.tensors[name] = tensor;
    for (const DatasetBase* inner : DatasetsIn(tensor)) {
      TDB_RETURN_IF_ERROR(builder.AddInputDataset(&serialization, inner, &node));
      if (node->type_string() == "Placeholder") {  // It has no graph form.
        placeholders.pop_back();
        form.datasets.erase(name);
        break;
      }
      form.datasets[name].push_back(node->name());
    }
  }

  TDB_RETURN_IF_ERROR(graph_builder.ToGraphDef(&form.graph));
  form.library = std::make_unique<tf::FunctionLibraryDefinition>(tf::OpRegistry::Global(),
                                                                 form.graph.library());
  return form;
}

std::string GraphForm::Text() const {
  tf::GraphDef shown = graph;
  CutLargeConstants(*shown.mutable_node());
  for (tf::FunctionDef& function : *shown.mutable_library()->mutable_function()) {
    CutLargeConstants(*function.mutable_node_def());
  }
  std::string text;
  return tf::protobuf::TextFormat::PrintToString(shown, &text) ? text : "";
}

}  // namespace tf_databuf
