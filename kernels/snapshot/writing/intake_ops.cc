// The ops behind tdb.materialize for all that is no dataset. Batches come as
// CellViewer::ViewBatch() takes them.

#include "kernels/core/key/rows_digest.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/function_op.h"
#include "kernels/snapshot/writing/intake.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Context = tf::OpKernelContext;

REGISTER_OP("DatabufOpenIntake")
    .Input("path: string")
    .Input("source: string")
    .Output("intake: resource")
    .Output("folder: string")
    .Output("answer: string")
    .Attr("key: string")
    .Attr("code: list(string)")
    .Attr("python_values: string")
    .Attr("check_sources: bool")
    .Attr("sources: list(string)")
    .Attr("compression: string")
    .Attr("policy: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("Calls Intake::Open(). The attributes are those of DatabufSnapshotDataset.");

REGISTER_OP("DatabufBeginIntake")
    .Input("intake: resource")
    .Input("element_spec: string")
    .Input("labels: string")
    .Attr("column_names: list(string)")
    .Attr("column_types: list(type)")
    .Attr("column_shapes: list(shape)")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Calls Intake::Begin(). The spec and the labels are JSON.");

REGISTER_OP("DatabufAppendToIntake")
    .Input("intake: resource")
    .Input("batch: Tbatch")
    .Output("superseded: bool")
    .Attr("Tbatch: list(type) >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Calls Intake::Append().");

REGISTER_OP("DatabufSaveIntake")
    .Input("intake: resource")
    .Input("position: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Calls Intake::Save().");

REGISTER_OP("DatabufCommitIntake")
    .Input("intake: resource")
    .Input("key: string")
    .Output("folder: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Calls Intake::Commit().");

REGISTER_OP("DatabufCloseIntake")
    .Input("intake: resource")
    .Attr("discard: bool = false")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Calls Intake::Close(), or Intake::Discard().");

REGISTER_OP("DatabufRowsDigest")
    .Output("digest: resource")
    .Attr("column_names: list(string)")
    .Attr("column_types: list(type)")
    .Attr("column_shapes: list(shape)")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("A RowsDigest of no rows.");

REGISTER_OP("DatabufAddToDigest")
    .Input("digest: resource")
    .Input("batch: Tbatch")
    .Output("hex: string")
    .Attr("Tbatch: list(type) >= 1")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Adds a batch, and gives the digest of all rows so far.");

struct IntakeResource : tf::ResourceBase {
  std::string DebugString() const override { return "an intake"; }

  Mutex mutex;
  Intake intake ABSL_GUARDED_BY(mutex);
};

struct DigestResource : tf::ResourceBase {
  DigestResource(Schema columns, tf::DataTypeVector dtypes)
      : schema(std::move(columns)), viewer(schema, std::move(dtypes)), digest(schema) {}
  std::string DebugString() const override { return "a digest of rows"; }

  const Schema schema;
  Mutex mutex;
  CellViewer viewer ABSL_GUARDED_BY(mutex);
  RowsDigest digest ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<Schema> SchemaIn(Context* ctx) {
  tf::DataTypeVector dtypes;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(ctx->op_kernel().def(), "column_types", &dtypes));
  return SchemaOf(ctx->op_kernel().def(), dtypes);
}

std::vector<tf::Tensor> BatchIn(Context* ctx) {
  std::vector<tf::Tensor> tensors;
  for (int i = 1; i < ctx->num_inputs(); ++i) tensors.push_back(ctx->input(i));
  return tensors;
}

absl::Status Open(Context* ctx) {
  TDB_ASSIGN_OR_RETURN(std::string source, StringArgument(ctx, "source"));
  auto* resource = new IntakeResource;
  ctx->set_output(0, HandleOwning(ctx, resource));
  MutexLock lock(resource->mutex);
  TDB_ASSIGN_OR_RETURN(const Json::Value answer, resource->intake.Open(ctx, std::move(source)));
  ctx->set_output(1, tf::Tensor(tf::tstring(resource->intake.folder())));
  ctx->set_output(2, tf::Tensor(tf::tstring(FormatJson(answer))));
  return absl::OkStatus();
}

absl::Status Begin(Context* ctx, Intake& intake) {
  Metadata description;
  TDB_ASSIGN_OR_RETURN(description.schema, SchemaIn(ctx));
  TDB_ASSIGN_OR_RETURN(description.element_spec, JsonArgument(ctx, "element_spec"));
  TDB_ASSIGN_OR_RETURN(description.labels, JsonArgument(ctx, "labels"));
  return intake.Begin(std::move(description));
}

absl::Status Append(Context* ctx, Intake& intake) {
  TDB_RETURN_IF_ERROR(intake.Append(BatchIn(ctx)));
  ctx->set_output(0, tf::Tensor(intake.superseded()));
  return absl::OkStatus();
}

absl::Status Save(Context* ctx, Intake& intake) {
  int64_t position = 0;
  TDB_RETURN_IF_ERROR(tf::data::ParseScalarArgument(ctx, "position", &position));
  return intake.Save(position);
}

absl::Status Commit(Context* ctx, Intake& intake) {
  TDB_ASSIGN_OR_RETURN(const std::string key, StringArgument(ctx, "key"));
  TDB_RETURN_IF_ERROR(intake.Commit(ctx, key));
  ctx->set_output(0, tf::Tensor(tf::tstring(intake.folder())));
  return absl::OkStatus();
}

absl::Status Close(Context* ctx, Intake& intake) {
  bool discard = false;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(ctx->op_kernel().def(), "discard", &discard));
  if (discard) return intake.Discard();
  intake.Close();
  return absl::OkStatus();
}

template <absl::Status (*Body)(Context*, Intake&)>
absl::Status WithIntake(Context* ctx) {
  TDB_ASSIGN_OR_RETURN(IntakeResource* const resource, ResourceIn<IntakeResource>(ctx));
  MutexLock lock(resource->mutex);
  return Body(ctx, resource->intake);
}

absl::Status MakeDigest(Context* ctx) {
  TDB_ASSIGN_OR_RETURN(Schema schema, SchemaIn(ctx));
  TDB_ASSIGN_OR_RETURN(tf::DataTypeVector dtypes, DataTypesOf(schema));
  ctx->set_output(0, HandleOwning(ctx, new DigestResource(std::move(schema), std::move(dtypes))));
  return absl::OkStatus();
}

absl::Status AddToDigest(Context* ctx) {
  TDB_ASSIGN_OR_RETURN(DigestResource* const resource, ResourceIn<DigestResource>(ctx));
  MutexLock lock(resource->mutex);
  const std::vector<tf::Tensor> tensors = BatchIn(ctx);
  TDB_RETURN_IF_ERROR(resource->viewer.ViewBatch(tensors));
  resource->digest.Add(resource->viewer.batch(), SharedExecutor());
  ctx->set_output(0, tf::Tensor(tf::tstring(resource->digest.Result().Hex())));
  return absl::OkStatus();
}

#define TDB_REGISTER(op, ...) \
  REGISTER_KERNEL_BUILDER(Name(op).Device(tf::DEVICE_CPU), FunctionOp<__VA_ARGS__>)
TDB_REGISTER("DatabufOpenIntake", Open);
TDB_REGISTER("DatabufBeginIntake", WithIntake<Begin>);
TDB_REGISTER("DatabufAppendToIntake", WithIntake<Append>);
TDB_REGISTER("DatabufSaveIntake", WithIntake<Save>);
TDB_REGISTER("DatabufCommitIntake", WithIntake<Commit>);
TDB_REGISTER("DatabufCloseIntake", WithIntake<Close>);
TDB_REGISTER("DatabufRowsDigest", MakeDigest);
TDB_REGISTER("DatabufAddToDigest", AddToDigest);

}  // namespace
}  // namespace tf_databuf
