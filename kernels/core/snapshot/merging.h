// Joins the small segments that a writer's saves have left.

#ifndef KERNELS_CORE_SNAPSHOT_MERGING_H_
#define KERNELS_CORE_SNAPSHOT_MERGING_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/core/executor.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_writer.h"

namespace tf_databuf {

// Of all its files.
int64_t BytesOf(const Segment& segment);

// Copies the blocks of consecutive `segments` in `folder` into one new segment of `out`, and checks
// them on the way. They go to `shard`, or stay in their own shards if that is negative.
absl::Status MergeSegments(FileSystem& files, Executor& executor, const std::string& folder,
                           const Schema& schema, absl::Span<const Segment> segments, int shard,
                           SegmentWriter& out);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_MERGING_H_
