// The digest of a pipeline's structure, constants, seeds and Python code.

#ifndef KERNELS_SNAPSHOT_KEY_GRAPH_DIGEST_H_
#define KERNELS_SNAPSHOT_KEY_GRAPH_DIGEST_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/key/ingredients.h"
#include "kernels/snapshot/key/pipeline_graph.h"

namespace tf_databuf {

// Python's word on the code behind each token: a digest, a space and the function's name.
using PythonCode = std::map<std::string, std::string>;

// The token of an op that calls Python, or null.
const std::string* PythonToken(const PipelineNode& node);

// Fills in `graph`, `steps`, `shard_func` and `python`. A resource counts here only by where it is
// used: its value is for the caller to add, in the order of PipelineGraph::nodes().
absl::StatusOr<Ingredients> DigestGraph(const PipelineGraph& graph, const PythonCode& code);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_GRAPH_DIGEST_H_
