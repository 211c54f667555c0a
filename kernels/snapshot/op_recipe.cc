#include "kernels/snapshot/op_recipe.h"

#include "kernels/core/status.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/graph/graph.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::Status AddInput(tf::data::SerializationContext* ctx,
                      tf::data::DatasetBase::DatasetGraphDefBuilder* builder,
                      const tf::OpDef::ArgDef& argument, const tf::Tensor& tensor,
                      tf::Node** node) {
  // As with a function's captures, a rewrite gets the very tensor back, be it large or a resource.
  if (ctx->is_graph_rewrite() && !argument.type_list_attr().empty()) {
    TDB_RETURN_IF_ERROR(builder->AddPlaceholder(tensor, node));
    ctx->input_list()->emplace_back((*node)->name(), tensor);
    return absl::OkStatus();
  }
  if (argument.type() != tf::DT_VARIANT) return builder->AddDatasetOrTensor(ctx, tensor, node);
  tf::data::DatasetBase* input = nullptr;
  TDB_RETURN_IF_ERROR(tf::data::GetDatasetFromVariantTensor(tensor, &input));
  return builder->AddInputDataset(ctx, input, node);
}

}  // namespace

OpRecipe::OpRecipe(tf::OpKernelContext* ctx)
    : op_(&tf::OpRegistry::Global()->LookUp(ctx->op_kernel().type_string())->op_def) {
  const auto& given = ctx->op_kernel().def().attr();
  for (const tf::OpDef::AttrDef& attr : op_->attr()) {
    if (given.count(attr.name()) > 0) attrs_[attr.name()] = given.at(attr.name());
  }
  for (const tf::OpDef::ArgDef& argument : op_->input_arg()) {
    int begin = 0, end = 0;
    ctx->op_kernel().InputRange(argument.name(), &begin, &end).IgnoreError();
    std::vector<tf::Tensor>& tensors = inputs_[argument.name()];
    for (int i = begin; i < end; ++i) tensors.push_back(ctx->input(i));
    // The builder derives these from the inputs.
    attrs_.erase(argument.type_list_attr());
    attrs_.erase(argument.number_attr());
  }
  // And these from the dataset.
  for (const char* name : {"output_types", "output_shapes", "metadata"}) attrs_.erase(name);
}

absl::Status OpRecipe::AddToGraph(tf::data::SerializationContext* ctx,
                                  tf::data::DatasetBase::DatasetGraphDefBuilder* builder,
                                  const tf::data::DatasetBase* dataset, tf::Node** node) const {
  std::vector<std::vector<tf::Node*>> nodes(op_->input_arg_size());
  std::vector<std::pair<size_t, tf::Node*>> singles;
  std::vector<std::pair<size_t, absl::Span<tf::Node* const>>> lists;
  for (int i = 0; i < op_->input_arg_size(); ++i) {
    const tf::OpDef::ArgDef& argument = op_->input_arg(i);
    for (const tf::Tensor& tensor : input(argument.name())) {
      TDB_RETURN_IF_ERROR(AddInput(ctx, builder, argument, tensor, &nodes[i].emplace_back()));
    }
    if (argument.type_list_attr().empty() && argument.number_attr().empty()) {
      singles.emplace_back(i, nodes[i][0]);
    } else {
      lists.emplace_back(i, nodes[i]);
    }
  }
  return builder->AddDataset(dataset, singles, lists, {attrs_.begin(), attrs_.end()}, node);
}

RecipeDataset::RecipeDataset(tf::OpKernelContext* ctx)
    : DatasetBase(tf::data::DatasetContext(ctx)), recipe_(ctx) {
  // ExpectOutputs() reports what could not be read.
  tf::GetNodeAttr(ctx->op_kernel().def(), "output_types", &dtypes_).IgnoreError();
  tf::GetNodeAttr(ctx->op_kernel().def(), "output_shapes", &shapes_).IgnoreError();
}

absl::Status RecipeDataset::ExpectOutputs(const tf::DataTypeVector& dtypes) const {
  if (dtypes == dtypes_ && dtypes.size() == shapes_.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      type_string(), " yields (", tf::DataTypeVectorString(dtypes), "), but was built for (",
      tf::DataTypeVectorString(dtypes_), ") with ", shapes_.size(), " shapes."));
}

}  // namespace tf_databuf
