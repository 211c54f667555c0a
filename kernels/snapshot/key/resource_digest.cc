#include "kernels/snapshot/key/resource_digest.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/key/op_rules.h"
#include "kernels/snapshot/key/tensor_digest.h"
#include "tensorflow/core/common_runtime/device_mgr.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/lookup_interface.h"
#include "tensorflow/core/framework/node_def_builder.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/platform/abi.h"
#include "tensorflow/core/public/version.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::StatusOr<Digest> DigestOfVariable(tf::Var& variable, tf::Device& device) {
  tf::tf_shared_lock lock(*variable.mu());
  if (!variable.is_initialized) return absl::FailedPreconditionError("It is not initialized.");
  const tf::Tensor& value = *variable.tensor();
  const auto* accelerator = device.tensorflow_accelerator_device_info();
  if (accelerator == nullptr || !tf::DataTypeCanUseMemcpy(value.dtype())) {
    return DigestOfTensor(value);
  }
  tf::Tensor on_host(value.dtype(), value.shape());
  TDB_RETURN_IF_ERROR(
      accelerator->default_context->CopyDeviceTensorToCPUSync(&value, "", &device, &on_host));
  return DigestOfTensor(on_host);
}

// A table gives its contents only as the outputs of a running op.
absl::StatusOr<std::pair<tf::Tensor, tf::Tensor>> KeysAndValues(tf::lookup::LookupInterface& table,
                                                                tf::Device& device) {
  tf::NodeDef def;
  TDB_RETURN_IF_ERROR(tf::NodeDefBuilder("export", "LookupTableExportV2")
                          .Input("table", 0, tf::DT_RESOURCE)
                          .Attr("Tkeys", table.key_dtype())
                          .Attr("Tvalues", table.value_dtype())
                          .Finalize(&def));
  absl::Status status;
  const std::unique_ptr<tf::OpKernel> kernel =
      tf::CreateOpKernel(tf::DeviceType(tf::DEVICE_CPU), &device, device.GetAllocator({}), def,
                         TF_GRAPH_DEF_VERSION, &status);
  TDB_RETURN_IF_ERROR(status);
  const tf::AllocatorAttributes outputs[2];
  tf::OpKernelContext::Params params;
  params.device = &device;
  params.op_kernel = kernel.get();
  params.output_attr_array = outputs;
  tf::OpKernelContext ctx(&params);
  TDB_RETURN_IF_ERROR(table.ExportValues(&ctx));
  if (ctx.mutable_output(0) == nullptr || ctx.mutable_output(1) == nullptr) {
    return absl::UnimplementedError("It does not export its contents.");
  }
  return std::make_pair(*ctx.mutable_output(0), *ctx.mutable_output(1));
}

// The entries come in an order that differs from process to process.
absl::StatusOr<Digest> DigestOfTable(tf::lookup::LookupInterface& table, tf::Device& device) {
  TDB_ASSIGN_OR_RETURN(const auto contents, KeysAndValues(table, device));
  std::vector<Digest> entries(contents.first.dims() > 0 ? contents.first.dim_size(0) : 0);
  const int64_t size = entries.size();
  for (const tf::Tensor& column : {contents.first, contents.second}) {
    for (int64_t i = 0; i < size; ++i) {
      const int64_t width = column.NumElements() / size;
      TDB_ASSIGN_OR_RETURN(const Digest cell, DigestOfValues(column, i * width, (i + 1) * width));
      entries[i].Add(cell);
    }
  }
  return Digest().AddUnordered(std::move(entries));
}

absl::StatusOr<Digest> LookUpAndDigest(tf::data::IteratorContext* ctx,
                                       const tf::ResourceHandle& handle) {
  if (ctx->flr() == nullptr) return absl::FailedPreconditionError("There is no device to ask.");
  tf::Device* device = ctx->flr()->device();
  if (handle.device() != device->name()) {
    TDB_RETURN_IF_ERROR(ctx->flr()->device_mgr()->LookupDevice(handle.device(), &device));
  }
  tf::ResourceBase* resource = handle.resource().get();
  tf::core::RefCountPtr<tf::ResourceBase> held;
  if (resource == nullptr) {
    TDB_RETURN_IF_ERROR(device->resource_manager()->Lookup(handle, &resource));
    held.reset(resource);
  }
  if (auto* variable = dynamic_cast<tf::Var*>(resource))
    return DigestOfVariable(*variable, *device);
  if (auto* table = dynamic_cast<tf::lookup::LookupInterface*>(resource)) {
    return DigestOfTable(*table, *device);
  }
  return absl::UnimplementedError("It is neither a variable nor a table.");
}

}  // namespace

absl::StatusOr<std::string> ResourceLabel(const tf::ResourceHandle& handle) {
  const std::string type = tf::port::MaybeAbiDemangle(handle.maybe_type_name().c_str());
  if (absl::EndsWith(type, "LookupInterface")) return "a lookup table";
  if (type != "tensorflow::Var") {
    return CannotHash(absl::StrCat("the resource \"", handle.name(), "\", a ", type));
  }
  // An eager variable's handle has a serial number after the name.
  const std::string& name = handle.name();
  return absl::StrCat("variable ",
                      name.substr(0, handle.IsRefCounting() ? name.rfind('/') : name.size()));
}

absl::StatusOr<Digest> DigestOfResource(tf::data::IteratorContext* ctx,
                                        const tf::ResourceHandle& handle) {
  TDB_ASSIGN_OR_RETURN(const std::string label, ResourceLabel(handle));
  const absl::StatusOr<Digest> digest = LookUpAndDigest(ctx, handle);
  if (digest.ok()) return digest;
  return absl::FailedPreconditionError(
      CannotHash(absl::StrCat(label, " (", digest.status().message(), ")")).message());
}

}  // namespace tf_databuf
