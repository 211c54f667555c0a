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

absl::Status DrawnWindowShapes(InferenceContext* c) {
  TDB_RETURN_IF_ERROR(SampleShapes<2>(c));
  DimensionHandle n;
  TDB_RETURN_IF_ERROR(c->MakeDimForScalarInput(1, &n));
  for (int back : {1, 2}) c->set_output(c->num_outputs() - back, c->Vector(n));
  return absl::OkStatus();
}

absl::Status TransitionShapes(InferenceContext* c) {
  std::vector<tf::PartialTensorShape> shapes;
  std::vector<int64_t> stacks;
  int64_t reward = 0;
  TDB_RETURN_IF_ERROR(c->GetAttr("shapes", &shapes));
  TDB_RETURN_IF_ERROR(c->GetAttr("stacks", &stacks));
  TDB_RETURN_IF_ERROR(c->GetAttr("reward_column", &reward));
  const int fields = shapes.size();
  if (c->num_outputs() != 2 * fields + 4 || stacks.size() != shapes.size() || reward >= fields) {
    return tf::shape_inference::UnknownShape(c);
  }
  DimensionHandle n;
  TDB_RETURN_IF_ERROR(c->MakeDimForScalarInput(1, &n));
  for (int i = 0; i < c->num_outputs(); ++i) {
    ShapeHandle row = c->Scalar(), column;
    if (i <= 2 * fields) {
      const int field = i < 2 * fields ? i % fields : reward;
      TDB_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(shapes[field], &row));
    }
    TDB_RETURN_IF_ERROR(c->Concatenate(c->Vector(n), row, &column));
    if (i < 2 * fields && stacks[i % fields] > 0) {
      TDB_RETURN_IF_ERROR(c->Concatenate(column, c->Vector(stacks[i % fields]), &column));
    }
    c->set_output(i, column);
  }
  return absl::OkStatus();
}

#define REGISTER_BUFFER_OP(name) REGISTER_OP(name).Input("buffer: resource").SetIsStateful()

// The kernel checks the two attributes against the buffer. Only a graph needs `shapes`.
#define REGISTER_READING_OP(name)      \
  REGISTER_BUFFER_OP(name)             \
      .Output("columns: dtypes")       \
      .Attr("dtypes: list(type) >= 1") \
      .Attr("shapes: list(shape) = []")

// An op that a rate limit can hold back. It fails with DeadlineExceeded after `timeout_ms`.
#define WAITS() Attr("timeout_ms: int >= 0 = 0")

#define REGISTER_MAKING_OP(name)                                             \
  REGISTER_OP(name)                                                          \
      .Output("buffer: resource")                                            \
      .Attr("kind: {'DataBuffer', 'PrioritizedBuffer', 'TrajectoryBuffer'}") \
      .Attr("names: list(string)")                                           \
      .Attr("dtypes: list(type)")                                            \
      .Attr("shapes: list(shape)")                                           \
      .SetIsStateful()                                                       \
      .SetShapeFn(tf::shape_inference::ScalarShape)

// A buffer with a `shared_name` is one for the whole process. `prioritized` is for trajectories.
#define OPTIONS()                            \
  Attr("prioritized: bool = false")          \
      .Attr("shared_name: string = ''")      \
      .Attr("min_size: int >= 0 = 0")        \
      .Attr("samples_per_insert: float = 0") \
      .Attr("tolerance: float = 0")          \
      .Attr("watch_interrupts: bool = false")

REGISTER_MAKING_OP("DatabufBuffer")
    .Attr("capacity: int >= 1")
    .Attr("seed: int")
    .Attr("alpha: float = 0")
    .Attr("num_envs: int >= 1 = 1")
    .Attr("once: bool = false")
    .OPTIONS()
    .Doc(R"(An empty buffer, which lives as long as a handle to it.
once: Gives the same buffer on every run, as a session needs.)");

REGISTER_MAKING_OP("DatabufBufferCreate")
    .Input("capacity: int64")
    .Input("seed: int64")
    .Input("alpha: float")
    .Input("num_envs: int64")
    .OPTIONS()
    .Doc(R"(DatabufBuffer with its numbers as inputs.

Eager execution keeps a kernel for each value of an attribute for ever.)");

REGISTER_BUFFER_OP("DatabufBufferSize")
    .Output("size: int64")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The number of rows held.");

REGISTER_BUFFER_OP("DatabufBufferClear")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Drops all rows.");

REGISTER_BUFFER_OP("DatabufBufferCancelWaits")
    .Input("cancelled: bool")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Sets whether the calls that the rate limit holds back fail with Cancelled.");

REGISTER_BUFFER_OP("DatabufBufferAdd")
    .Input("columns: dtypes")
    .Attr("dtypes: list(type) >= 1")
    .WAITS()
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
    .WAITS()
    .SetShapeFn(SampleShapes<1>)
    .Doc("Draws `n` rows uniformly with replacement.");

REGISTER_BUFFER_OP("DatabufBufferAddWithPriorities")
    .Input("priorities: Priority")
    .Input("columns: dtypes")
    .Attr("Priority: {float, double}")
    .Attr("dtypes: list(type) >= 1")
    .WAITS()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Appends a batch of rows to a prioritized buffer.");

REGISTER_READING_OP("DatabufBufferSampleByPriority")
    .Input("n: int64")
    .Input("beta: double")
    .Output("ids: int64")
    .Output("weights: float")
    .WAITS()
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
    .WAITS()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Appends one row for each environment to a trajectory buffer.");

REGISTER_BUFFER_OP("DatabufBufferAddSteps")
    .Input("is_last: bool")
    .Input("is_terminal: terminal * bool")
    .Input("env_ids: Index")
    .Input("priorities: Priority")
    .Input("columns: dtypes")
    .Attr("terminal: int >= 0")
    .Attr("Index: list({int32, int64}) >= 0")
    .Attr("Priority: list({float, double}) >= 0")
    .Attr("dtypes: list(type) >= 1")
    .WAITS()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("DatabufBufferAddStep with three more inputs, each a list of one tensor or none.");

REGISTER_BUFFER_OP("DatabufBufferEndEpisodes")
    .Input("env_ids: Index")
    .Attr("Index: list({int32, int64}) >= 0")
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc(R"(Ends the open episodes at their newest steps, as a time limit would.
env_ids: One tensor, or none for all environments.)");

REGISTER_BUFFER_OP("DatabufBufferCountWindows")
    .Input("length: int64")
    .Output("count: int64")
    .Attr("pad: {'none', 'start', 'end'} = 'none'")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The number of windows of `length` steps.");

REGISTER_READING_OP("DatabufBufferSampleWindows")
    .Input("n: int64")
    .Input("length: int64")
    .WAITS()
    .SetShapeFn(SampleShapes<2>)
    .Doc("Draws `n` windows of `length` steps, each within one episode.");

REGISTER_READING_OP("DatabufBufferDrawWindows")
    .Input("n: int64")
    .Input("length: int64")
    .Input("beta: double")
    .Output("mask: bool")
    .Output("ids: int64")
    .Output("weights: float")
    .Attr("pad: {'none', 'start', 'end'} = 'none'")
    .WAITS()
    .SetShapeFn(DrawnWindowShapes)
    .Doc("DatabufBufferSampleWindows with padding, ids and importance weights.");

REGISTER_BUFFER_OP("DatabufBufferCountTransitions")
    .Input("n_step: int64")
    .Input("depth: int64")
    .Output("count: int64")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("The number of transitions whose deepest stack has `depth` frames.");

REGISTER_READING_OP("DatabufBufferDrawTransitions")
    .Input("n: int64")
    .Input("n_step: int64")
    .Input("discount: double")
    .Input("beta: double")
    .Output("next_columns: dtypes")
    .Output("rewards: Real")
    .Output("discounts: Real")
    .Output("ids: int64")
    .Output("weights: float")
    .Attr("stacks: list(int)")
    .Attr("reward_column: int >= 0")
    .Attr("Real: {float, double}")
    .WAITS()
    .SetShapeFn(TransitionShapes)
    .Doc(R"(Draws `n` steps, each with the one `n_step` later or else its episode's last.
stacks: For each column, how many of its latest values go along a new last axis; 0 for no axis.)");

REGISTER_READING_OP("DatabufBufferReadEpisodes")
    .Output("env_ids: int64")
    .Output("is_first: bool")
    .Output("is_last: bool")
    .Output("is_terminal: bool")
    .SetShapeFn([](InferenceContext* c) { return SetOutputs(c, c->UnknownShapeOfRank(1)); })
    .Doc("All steps, environment by environment.");

// The outputs are the same for every data spec, so that restoring into another one gets as far as
// the import, which can say what differs. Their names are keys in checkpoints: "marks" holds the
// priorities. See core/buffer/state.h.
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

// The five ops below save and restore piece by piece. A run is (lane, first number, end number).

REGISTER_BUFFER_OP("DatabufBufferFreeze")
    .Output("moment: resource")
    .Output("spec: string")
    .Output("header: int64")
    .Output("marks: double")
    .Output("runs: int64")
    .Output("bytes: int64")
    .Output("imports: int64")
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc(R"(An export whose rows can be read later, for as long as `moment` lives.
runs: The rows of each lane.
bytes: Of all rows.
imports: A row's number names the same values in all moments of a buffer that agree on this.)");

REGISTER_OP("DatabufBufferReadFrozen")
    .Input("moment: resource")
    .Input("runs: int64")
    .Output("records: uint8")
    .Output("strings: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::UnknownShape)
    .Doc("Some rows of a moment. It gives them up, with those before them in their lanes.");

REGISTER_BUFFER_OP("DatabufBufferBeginImport")
    .Input("spec: string")
    .Input("header: int64")
    .Input("marks: double")
    .Output("unfinished: resource")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("An import that still lacks its rows.");

REGISTER_OP("DatabufBufferImportRows")
    .Input("unfinished: resource")
    .Input("runs: int64")
    .Input("records: uint8")
    .Input("strings: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Adds rows to an import, each once. It passes over those that the buffer will not hold.");

REGISTER_OP("DatabufBufferFinishImport")
    .Input("unfinished: resource")
    .Output("imports: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Replaces the state of a buffer with an import that has all its rows.");

}  // namespace
}  // namespace tf_databuf
