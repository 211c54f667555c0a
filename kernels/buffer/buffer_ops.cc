// The buffers' ops. All are stateful, so that none is folded, merged or reordered.

#include <vector>

#include "kernels/core/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using tf::shape_inference::DimensionHandle;
using tf::shape_inference::InferenceContext;
using tf::shape_inference::ShapeHandle;

// Gives the columns the dimensions `rows` in front, and any outputs after them the shape `rows`.
absl::Status SetOutputs(InferenceContext* c, ShapeHandle rows) {
  std::vector<tf::PartialTensorShape> shapes;
  TDB_RETURN_IF_ERROR(c->GetAttr("shapes", &shapes));
  if (shapes.empty()) return tf::shape_inference::UnknownShape(c);
  for (int i = 0; i < c->num_outputs(); ++i) {
    ShapeHandle row = c->Scalar(), column;
    if (i < static_cast<int>(shapes.size())) {
      TDB_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(shapes[i], &row));
    }
    TDB_RETURN_IF_ERROR(c->Concatenate(rows, row, &column));
    c->set_output(i, column);
  }
  return absl::OkStatus();
}

// For ops whose `kRank` inputs after the handle are the dimensions in front.
template <int kRank>
absl::Status SampleShapes(InferenceContext* c) {
  std::vector<DimensionHandle> rows(kRank);
  for (int i = 0; i < kRank; ++i) TDB_RETURN_IF_ERROR(c->MakeDimForScalarInput(1 + i, &rows[i]));
  return SetOutputs(c, c->MakeShape(rows));
}

#define REGISTER_BUFFER_OP(name) REGISTER_OP(name).Input("buffer: resource").SetIsStateful()

// The kernel checks the two attributes against the buffer. Only a graph needs `shapes`.
#define REGISTER_READING_OP(name)      \
  REGISTER_BUFFER_OP(name)             \
      .Output("columns: dtypes")       \
      .Attr("dtypes: list(type) >= 1") \
      .Attr("shapes: list(shape) = []")

#define REGISTER_MAKING_OP(name)                                             \
  REGISTER_OP(name)                                                          \
      .Output("buffer: resource")                                            \
      .Attr("kind: {'DataBuffer', 'PrioritizedBuffer', 'TrajectoryBuffer'}") \
      .Attr("names: list(string)")                                           \
      .Attr("dtypes: list(type)")                                            \
      .Attr("shapes: list(shape)")                                           \
      .SetIsStateful()                                                       \
      .SetShapeFn(tf::shape_inference::ScalarShape)

REGISTER_MAKING_OP("DatabufBuffer")
    .Attr("capacity: int >= 1")
    .Attr("seed: int")
    .Attr("alpha: float = 0")
    .Attr("num_envs: int >= 1 = 1")
    .Attr("once: bool = false")
    .Doc(R"(An empty buffer, which lives as long as a handle to it.
once: Gives the same buffer on every run, as a session needs.)");

REGISTER_MAKING_OP("DatabufBufferCreate")
    .Input("capacity: int64")
    .Input("seed: int64")
    .Input("alpha: float")
    .Input("num_envs: int64")
    .Doc(R"(DatabufBuffer with its numbers as inputs.

Eager execution keeps a kernel for each value of an attribute for ever.)");

REGISTER_BUFFER_OP("DatabufBufferSize")
    .Output("size: int64")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The number of rows held.");

REGISTER_BUFFER_OP("DatabufBufferClear")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Drops all rows.");

REGISTER_BUFFER_OP("DatabufBufferAdd")
    .Input("columns: dtypes")
    .Attr("dtypes: list(type) >= 1")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc(R"(Appends a batch of rows.
columns: A tensor for each column or, for several columns without strings, one uint8 vector with
  their bytes one after another. The other ops that add rows take the same.)");

REGISTER_READING_OP("DatabufBufferRead")
    .Input("indices: Index")
    .Attr("Index: {int32, int64}")
    .SetShapeFn([](InferenceContext* c) { return SetOutputs(c, c->input(1)); })
    .Doc("The rows at `indices`, which count from the oldest.");

REGISTER_READING_OP("DatabufBufferReadAll")
    .SetShapeFn([](InferenceContext* c) { return SetOutputs(c, c->UnknownShapeOfRank(1)); })
    .Doc("All rows, oldest first.");

REGISTER_READING_OP("DatabufBufferSample")
    .Input("n: int64")
    .SetShapeFn(SampleShapes<1>)
    .Doc("Draws `n` rows uniformly with replacement.");

REGISTER_BUFFER_OP("DatabufBufferAddWithPriorities")
    .Input("priorities: Priority")
    .Input("columns: dtypes")
    .Attr("Priority: {float, double}")
    .Attr("dtypes: list(type) >= 1")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Appends a batch of rows to a prioritized buffer.");

REGISTER_READING_OP("DatabufBufferSampleByPriority")
    .Input("n: int64")
    .Input("beta: double")
    .Output("ids: int64")
    .Output("weights: float")
    .SetShapeFn(SampleShapes<1>)
    .Doc("Draws `n` rows by priority, with their ids and importance weights.");

REGISTER_BUFFER_OP("DatabufBufferUpdatePriorities")
    .Input("ids: Index")
    .Input("priorities: Priority")
    .Attr("Index: {int32, int64}")
    .Attr("Priority: {float, double}")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Sets the priorities of those rows that are still held.");

REGISTER_BUFFER_OP("DatabufBufferAddStep")
    .Input("is_last: bool")
    .Input("columns: dtypes")
    .Attr("dtypes: list(type) >= 1")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Appends one row for each environment to a trajectory buffer.");

REGISTER_BUFFER_OP("DatabufBufferCountWindows")
    .Input("length: int64")
    .Output("count: int64")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The number of windows of `length` steps.");

REGISTER_READING_OP("DatabufBufferSampleWindows")
    .Input("n: int64")
    .Input("length: int64")
    .SetShapeFn(SampleShapes<2>)
    .Doc("Draws `n` windows of `length` steps, each within one episode.");

// The outputs are the same for every data spec, so that restoring into another one gets as far as
// the import, which can say what differs.
REGISTER_BUFFER_OP("DatabufBufferExport")
    .Output("records: uint8")
    .Output("strings: string")
    .Output("spec: string")
    .Output("header: int64")
    .Output("marks: double")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("The whole state of a buffer at one moment, with its rows oldest first.");

REGISTER_BUFFER_OP("DatabufBufferImport")
    .Input("records: uint8")
    .Input("strings: string")
    .Input("spec: string")
    .Input("header: int64")
    .Input("marks: double")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Replaces the state of a buffer with an export, keeping the newest rows that fit.");

}  // namespace
}  // namespace tf_databuf
