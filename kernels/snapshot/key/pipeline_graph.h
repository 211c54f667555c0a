// A pipeline as one graph without names, in which only what can change the rows is left.
//
// Every function is expanded where it is used, and its captures are joined to what they capture.
// So it makes no difference whether a constant was traced into a function or handed to it.

#ifndef KERNELS_SNAPSHOT_KEY_PIPELINE_GRAPH_H_
#define KERNELS_SNAPSHOT_KEY_PIPELINE_GRAPH_H_

#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/snapshot/key/graph_form.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op_def.pb.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/types.h"

namespace tf_databuf {

struct PipelineNode;

// One output of a node.
struct PipelineValue {
  const PipelineNode* node = nullptr;
  int output = 0;

  tensorflow::DataType dtype() const;
};

struct PipelineInput {
  absl::string_view name;  // The members of a list share theirs.
  PipelineValue value;
};

// A function that a node calls.
struct PipelineBody {
  absl::string_view attr;
  std::vector<PipelineValue> results;
  // The nodes that matter even if no result depends on them.
  std::vector<const PipelineNode*> effects;
  // Pairs of stateful nodes of which the first must run before the second.
  std::vector<std::pair<const PipelineNode*, const PipelineNode*>> sequence;
};

struct PipelineNode {
  enum class Kind {
    kOp,
    kTensor,    // A constant or a resource's handle. A resource has one node however it is reached.
    kArgument,  // An argument that differs from call to call.
  };

  bool is_dataset() const;
  bool is_stateful() const;  // No dataset op is: making a dataset changes nothing.
  // The members of the input called `name`.
  std::vector<PipelineValue> InputsNamed(absl::string_view name) const;

  Kind kind = Kind::kOp;
  int id = 0;                      // Below PipelineGraph::size().
  PipelineNode* caller = nullptr;  // The node in whose function this one stands.
  tensorflow::DataTypeVector output_types;

  std::string op;  // See CanonicalName().
  const tensorflow::NodeDef* def = nullptr;
  const tensorflow::OpDef* op_def = nullptr;
  std::vector<PipelineInput> inputs;
  std::vector<PipelineBody> bodies;
  bool remembers = false;  // Whether Remembers() holds for any op in `bodies`, at any depth.

  tensorflow::Tensor tensor;  // Of a kTensor.
  int position = 0;           // Of a kArgument.
};

class PipelineGraph {
 public:
  static constexpr int kMaxNodes = 2'000'000;
  static constexpr int kMaxCallDepth = 100;

  // `form` must outlive the graph.
  static absl::StatusOr<std::unique_ptr<PipelineGraph>> Import(const GraphForm& form);

  const PipelineNode& output() const { return *output_; }
  // A call of the shard function, or null.
  const PipelineNode* shard_func() const { return shard_func_; }

  // Each node after those that it depends on, in an order that follows from the structure alone.
  const std::vector<const PipelineNode*>& nodes() const { return order_; }
  size_t size() const { return nodes_.size(); }

 private:
  class Importer;

  void Sort();

  std::deque<PipelineNode> nodes_;
  std::deque<tensorflow::NodeDef> completed_;  // Definitions that lacked default attributes.
  std::vector<const PipelineNode*> order_;
  const PipelineNode* output_ = nullptr;
  const PipelineNode* shard_func_ = nullptr;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_PIPELINE_GRAPH_H_
