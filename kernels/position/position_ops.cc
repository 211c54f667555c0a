// Lends Python the rules by which the kernels save a position.

#include "absl/strings/str_split.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "kernels/position/epoch_counters.h"
#include "kernels/position/held_errors.h"
#include "kernels/position/mixtures.h"
#include "kernels/position/roles.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/common_runtime/process_function_library_runtime.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/platform/tensor_coding.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
namespace data = ::tensorflow::data;

REGISTER_OP("DatabufEpochCounters")
    .Input("datasets: N * variant")
    .Output("counters: resource")
    .Attr("N: int >= 0")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The epoch counters of `datasets` and of their inputs. It runs eagerly.");

REGISTER_OP("DatabufReadEpochCounters")
    .Input("counters: resource")
    .Output("table: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("A row for each counter, with the columns of EpochCounters::Column.");

REGISTER_OP("DatabufWriteEpochCounters")
    .Input("counters: resource")
    .Input("table: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs);

REGISTER_OP("DatabufIsStored")
    .Input("snapshot: variant")
    .Output("is_stored: bool")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Whether a pass over a DatabufSnapshotDataset would read it. It starts none.");

REGISTER_OP("DatabufHasEndedInput")
    .Input("state: string")
    .Output("has_ended_input: bool")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc(R"doc(
Whether an input of a mixture had ended.

state: Serialized slices of what SerializeIterator gave.
)doc");

REGISTER_OP("DatabufHoldsError")
    .Input("state: string")
    .Output("holds_error: bool")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Whether a stage had read ahead to an error, in a state as for DatabufHasEndedInput.");

struct CountersResource : tf::ResourceBase {
  std::string DebugString() const override { return "EpochCounters"; }

  // The probes' own. That of the op dies with the eager kernels, which tf.random.set_seed drops.
  std::unique_ptr<tf::FunctionLibraryDefinition> functions;
  std::unique_ptr<tf::ProcessFunctionLibraryRuntime> runtimes;

  Mutex mutex;
  std::unique_ptr<EpochCounters> counters ABSL_PT_GUARDED_BY(mutex);
};

data::IteratorContext ContextOf(tf::OpKernelContext* ctx, tf::FunctionLibraryRuntime* runtime) {
  data::IteratorContext::Params params(ctx);
  params.flr = runtime;
  params.resource_mgr = ctx->resource_manager();
  return data::IteratorContext(std::move(params));
}

absl::Status IsStored(tf::OpKernelContext* ctx) {
  data::DatasetBase* dataset = nullptr;
  TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(0), &dataset));
  const auto* snapshot = dynamic_cast<const StoresInput*>(dataset);
  if (snapshot == nullptr) return absl::InvalidArgumentError("The input must be a snapshot.");
  data::IteratorContext iteration = ContextOf(ctx, ctx->function_library());
  ctx->set_output(0, tf::Tensor(snapshot->IsStored(&iteration)));
  return absl::OkStatus();
}

absl::Status Create(tf::OpKernelContext* ctx) {
  std::vector<const data::DatasetBase*> datasets;
  for (int i = 0; i < ctx->num_inputs(); ++i) {
    data::DatasetBase* dataset = nullptr;
    TDB_RETURN_IF_ERROR(data::GetDatasetFromVariantTensor(ctx->input(i), &dataset));
    datasets.push_back(dataset);
  }
  tf::core::RefCountPtr<CountersResource> resource(new CountersResource);
  tf::FunctionLibraryRuntime* runtime = nullptr;
  TDB_RETURN_IF_ERROR(ctx->function_library()->Clone(&resource->functions, &resource->runtimes,
                                                     &runtime, /*skip_flib_def=*/true));
  data::IteratorContext iteration = ContextOf(ctx, runtime);
  TDB_ASSIGN_OR_RETURN(resource->counters, EpochCounters::Of(&iteration, datasets));
  ctx->set_output(0, HandleOwning(ctx, resource.release()));
  return absl::OkStatus();
}

absl::Status ReadCounters(tf::OpKernelContext* ctx) {
  TDB_ASSIGN_OR_RETURN(CountersResource* const resource, ResourceIn<CountersResource>(ctx));
  MutexLock lock(resource->mutex);
  TDB_ASSIGN_OR_RETURN(const tf::Tensor table, resource->counters->Read());
  ctx->set_output(0, table);
  return absl::OkStatus();
}

absl::Status Write(tf::OpKernelContext* ctx) {
  TDB_ASSIGN_OR_RETURN(CountersResource* const resource, ResourceIn<CountersResource>(ctx));
  MutexLock lock(resource->mutex);
  return resource->counters->Write(ctx->input(1));
}

// Decoding the slice as a tensor would uncompress every buffered element.
bool AddNamesIn(absl::string_view serialized, std::vector<std::string>* names) {
  tf::TensorProto slice;
  if (!slice.ParseFromArray(serialized.data(), serialized.size()) ||
      slice.dtype() != tf::DT_VARIANT || slice.tensor_shape().dim_size() != 1) {
    return false;
  }
  const uint64_t items = slice.tensor_shape().dim(0).size();
  if (items > slice.tensor_content().size()) return false;
  std::vector<uint32_t> sizes(items);
  const auto decoder = tf::port::NewStringListDecoder(slice.tensor_content());
  if (!decoder->ReadSizes(&sizes)) return false;
  for (const uint32_t size : sizes) {
    tf::VariantTensorDataProto item;
    if (!item.ParseFromArray(decoder->Data(size), size)) return false;
    // It is "<prefix>@@<key>@@<key>...".
    const std::vector<absl::string_view> parts = absl::StrSplit(item.metadata(), "@@");
    names->emplace_back(parts[0]);
    for (size_t i = 1; i < parts.size(); ++i) {
      names->push_back(absl::StrCat(parts[0], ":", parts[i]));
    }
  }
  return true;
}

bool HasEndedInput(absl::Span<const absl::string_view> names) {
  return MixturesIn({names.begin(), names.end()}) == Mixtures::kAnInputEnded;
}

template <bool (*Ask)(absl::Span<const absl::string_view>)>
absl::Status AskOfState(tf::OpKernelContext* ctx) {
  std::vector<std::string> names;
  const auto slices = ctx->input(0).flat<tf::tstring>();
  for (int64_t i = 0; i < slices.size(); ++i) {
    if (!AddNamesIn(slices(i), &names)) {
      return absl::InvalidArgumentError("state is not an iterator's.");
    }
  }
  ctx->set_output(0, tf::Tensor(Ask(std::vector<absl::string_view>(names.begin(), names.end()))));
  return absl::OkStatus();
}

REGISTER_KERNEL_BUILDER(Name("DatabufEpochCounters").Device(tf::DEVICE_CPU), FunctionOp<Create>);
REGISTER_KERNEL_BUILDER(Name("DatabufReadEpochCounters").Device(tf::DEVICE_CPU),
                        FunctionOp<ReadCounters>);
REGISTER_KERNEL_BUILDER(Name("DatabufWriteEpochCounters").Device(tf::DEVICE_CPU),
                        FunctionOp<Write>);
REGISTER_KERNEL_BUILDER(Name("DatabufIsStored").Device(tf::DEVICE_CPU), FunctionOp<IsStored>);
REGISTER_KERNEL_BUILDER(Name("DatabufHasEndedInput").Device(tf::DEVICE_CPU),
                        FunctionOp<AskOfState<HasEndedInput>>);
REGISTER_KERNEL_BUILDER(Name("DatabufHoldsError").Device(tf::DEVICE_CPU),
                        FunctionOp<AskOfState<HoldsError>>);

}  // namespace
}  // namespace tf_databuf
