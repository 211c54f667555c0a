// Follows values back to where they enter a pipeline.

#ifndef KERNELS_SNAPSHOT_KEY_ORIGINS_H_
#define KERNELS_SNAPSHOT_KEY_ORIGINS_H_

#include <set>
#include <string>
#include <vector>

#include "kernels/snapshot/key/pipeline_graph.h"

namespace tf_databuf {

// The files that a pipeline reads, as far as its graph tells.
struct NamedFiles {
  std::set<std::string> names;
  std::set<std::string> patterns;  // That the pipeline matches as it runs.
  std::set<std::string> declared;  // The `sources` of the snapshots in it.
  // Released keys do not cover these, so they are recorded beside the key.
  std::set<std::string> unkeyed;  // Names and patterns.
  std::set<std::string> caches;
  std::string untracked_op;  // An op that reads files whose names the graph doesn't hold.
};

NamedFiles FindFiles(const PipelineGraph& graph);

struct UsedResource {
  tensorflow::Tensor handle;
  bool written;  // By the pipeline itself.
};

// The resources whose values can reach a row, in the order of PipelineGraph::nodes().
std::vector<UsedResource> FindResources(const PipelineGraph& graph);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_ORIGINS_H_
