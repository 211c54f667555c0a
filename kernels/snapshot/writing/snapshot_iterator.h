#ifndef KERNELS_SNAPSHOT_WRITING_SNAPSHOT_ITERATOR_H_
#define KERNELS_SNAPSHOT_WRITING_SNAPSHOT_ITERATOR_H_

#include <memory>
#include <string>

#include "kernels/snapshot/writing/snapshot_dataset.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// One pass over a snapshot, which decides at its first element whether to read or to write.
std::unique_ptr<tensorflow::data::IteratorBase> MakeSnapshotIterator(const SnapshotDataset& dataset,
                                                                     const std::string& prefix);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_WRITING_SNAPSHOT_ITERATOR_H_
