#include "kernels/core/snapshot/merging.h"

#include <algorithm>
#include <vector>

#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/status.h"

namespace tf_databuf {

absl::Status MergeSegments(FileSystem& files, const std::string& folder, const Schema& schema,
                           absl::Span<const Segment> segments, int shard, SegmentWriter& out) {
  std::vector<uint32_t> order;
  for (const Segment& segment : segments) {
    TDB_ASSIGN_OR_RETURN(const auto reader, SegmentReader::Open(files, folder, schema, segment));
    const Index& index = reader->index();
    for (int64_t row = 0; shard < 0 && row < segment.rows; ++row) {
      order.push_back(out.rows() + index.PlaceOf(row));
    }
    if (reader->index_faulted()) return CutShortError(folder, segment.path(0));
    for (int number = 0; number < index.num_blocks(); ++number) {
      TDB_ASSIGN_OR_RETURN(const EncodedBlock block, reader->Copy(number));
      const int own_shard = segment.files[index.block(number).file].shard;
      TDB_RETURN_IF_ERROR(out.Add(block, shard < 0 ? own_shard : shard));
    }
  }
  if (std::is_sorted(order.begin(), order.end())) order.clear();
  return out.Seal(order);
}

}  // namespace tf_databuf
