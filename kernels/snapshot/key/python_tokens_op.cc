// Tells Python which of its functions a live dataset calls. Python cannot see that for itself once
// a dataset has been captured by a function or made an element.

#include <algorithm>
#include <set>
#include <string>

#include "kernels/core/status.h"
#include "kernels/snapshot/key/graph_digest.h"
#include "kernels/snapshot/key/graph_form.h"
#include "kernels/snapshot/key/pipeline_graph.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

REGISTER_OP("DatabufPythonTokens")
    .Input("values: variant")
    .Output("tokens: string")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("The tokens of the Python functions that the datasets among `values` call.");

absl::Status AddTokens(tf::OpKernelContext* ctx, const tf::Variant& value,
                       std::set<std::string>& tokens) {
  const tf::data::DatasetBase* dataset = DatasetIn(value);
  if (dataset == nullptr) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(const GraphForm form, GraphForm::Of(ctx, dataset, nullptr));
  TDB_ASSIGN_OR_RETURN(const auto graph, PipelineGraph::Import(form));
  for (const PipelineNode* node : graph->nodes()) {
    if (const std::string* token = PythonToken(*node)) tokens.insert(*token);
  }
  return absl::OkStatus();
}

class PythonTokensOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* ctx) override {
    const auto values = ctx->input(0).flat<tf::Variant>();
    std::set<std::string> tokens;
    for (int64_t i = 0; i < values.size(); ++i) {
      OP_REQUIRES_OK(ctx, AddTokens(ctx, values(i), tokens));
    }
    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, {static_cast<int64_t>(tokens.size())}, &output));
    std::copy(tokens.begin(), tokens.end(), output->flat<tf::tstring>().data());
  }
};

REGISTER_KERNEL_BUILDER(Name("DatabufPythonTokens").Device(tf::DEVICE_CPU), PythonTokensOp);

}  // namespace
}  // namespace tf_databuf
