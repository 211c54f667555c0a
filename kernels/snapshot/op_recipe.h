// Lets a dataset describe itself as a graph without listing its op's arguments a second time.

#ifndef KERNELS_SNAPSHOT_OP_RECIPE_H_
#define KERNELS_SNAPSHOT_OP_RECIPE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tensorflow/core/data/captured_function.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {

// The inputs and attributes with which a dataset op ran.
class OpRecipe {
 public:
  explicit OpRecipe(tensorflow::OpKernelContext* ctx);

  // Requires that the op has such an input.
  const std::vector<tensorflow::Tensor>& input(const std::string& name) const {
    return inputs_.at(name);
  }
  void set_input(const std::string& name, std::vector<tensorflow::Tensor> tensors) {
    inputs_[name] = std::move(tensors);
  }

  // For a name that starts with "_", which any op may have, and which no snapshot key covers.
  void set_private_attr(const std::string& name, const std::string& value) {
    attrs_[name].set_s(value);
  }

  // The functions that the attributes name have to be added by the caller.
  absl::Status AddToGraph(tensorflow::data::SerializationContext* ctx,
                          tensorflow::data::DatasetBase::DatasetGraphDefBuilder* builder,
                          const tensorflow::data::DatasetBase* dataset,
                          tensorflow::Node** node) const;

 private:
  const tensorflow::OpDef* op_;
  std::map<std::string, std::vector<tensorflow::Tensor>> inputs_;
  std::map<std::string, tensorflow::AttrValue> attrs_;
};

// A dataset that is rebuilt from its recipe, and whose op has `output_types` and `output_shapes`.
class RecipeDataset : public tensorflow::data::DatasetBase {
 public:
  explicit RecipeDataset(tensorflow::OpKernelContext* ctx);

  const tensorflow::DataTypeVector& output_dtypes() const override { return dtypes_; }
  const std::vector<tensorflow::PartialTensorShape>& output_shapes() const override {
    return shapes_;
  }
  std::string DebugString() const override { return type_string(); }

  // InvalidArgument unless the op's attributes describe elements with these components.
  absl::Status ExpectOutputs(const tensorflow::DataTypeVector& dtypes) const;

 protected:
  absl::Status AsGraphDefInternal(tensorflow::data::SerializationContext* ctx,
                                  DatasetGraphDefBuilder* builder,
                                  tensorflow::Node** node) const override {
    return recipe_.AddToGraph(ctx, builder, this, node);
  }

  OpRecipe recipe_;

 private:
  tensorflow::DataTypeVector dtypes_;
  std::vector<tensorflow::PartialTensorShape> shapes_;
};

// Hands a new dataset to DatasetOpKernel::MakeDataset(), unless its Configure() fails.
template <typename Dataset, typename... Arguments>
void EmitDataset(tensorflow::OpKernelContext* ctx, tensorflow::data::DatasetBase** output,
                 const Arguments&... arguments) {
  tensorflow::core::RefCountPtr<Dataset> dataset(new Dataset(ctx));
  OP_REQUIRES_OK(ctx, dataset->Configure(ctx, arguments...));
  *output = dataset.release();
}

// The kernel of a dataset that needs nothing more than what Configure() finds in `ctx`.
template <typename Dataset>
class RecipeDatasetOp : public tensorflow::data::DatasetOpKernel {
 public:
  using DatasetOpKernel::DatasetOpKernel;

 protected:
  void MakeDataset(tensorflow::OpKernelContext* ctx,
                   tensorflow::data::DatasetBase** output) override {
    EmitDataset<Dataset>(ctx, output);
  }
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_OP_RECIPE_H_
