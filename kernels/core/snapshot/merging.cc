#include "kernels/core/snapshot/merging.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Segments are read together up to this size, since each takes several round trips to a store.
constexpr int64_t kBytesAtOnce = 16 << 20;

struct Copy {
  std::vector<std::pair<EncodedBlock, int>> blocks;  // Each with its shard.
  std::vector<uint32_t> places;                      // By row, if they were asked for.
};

absl::Status ReadCopy(FileSystem& files, const std::string& folder, const Schema& schema,
                      const Segment& segment, bool with_places, Copy& copy) {
  TDB_ASSIGN_OR_RETURN(const auto reader, SegmentReader::Open(files, folder, schema, segment));
  const Index& index = reader->index();
  for (int64_t row = 0; with_places && row < segment.rows; ++row) {
    copy.places.push_back(index.PlaceOf(row));
  }
  if (reader->index_faulted()) return CutShortError(folder, segment.path(0));
  for (int number = 0; number < index.num_blocks(); ++number) {
    TDB_ASSIGN_OR_RETURN(EncodedBlock block, reader->Copy(number));
    copy.blocks.emplace_back(std::move(block), segment.files[index.block(number).file].shard);
  }
  return absl::OkStatus();
}

}  // namespace

int64_t BytesOf(const Segment& segment) {
  int64_t bytes = 0;
  for (const SegmentFile& file : segment.files) bytes += file.size;
  return bytes;
}

absl::Status MergeSegments(FileSystem& files, Executor& executor, const std::string& folder,
                           const Schema& schema, absl::Span<const Segment> segments, int shard,
                           SegmentWriter& out) {
  std::vector<uint32_t> order;
  while (!segments.empty()) {
    size_t count = 0;
    for (int64_t bytes = 0; count < segments.size() && bytes < kBytesAtOnce; ++count) {
      bytes += BytesOf(segments[count]);
    }
    std::vector<Copy> copies(count);
    TDB_RETURN_IF_ERROR(ParallelFor(executor, count, count, [&](int64_t i) {
      return ReadCopy(files, folder, schema, segments[i], shard < 0, copies[i]);
    }));
    for (const Copy& copy : copies) {
      for (const uint32_t place : copy.places) order.push_back(out.rows() + place);
      for (const auto& [block, own_shard] : copy.blocks) {
        TDB_RETURN_IF_ERROR(out.Add(block, shard < 0 ? own_shard : shard));
      }
    }
    segments.remove_prefix(count);
  }
  if (std::is_sorted(order.begin(), order.end())) order.clear();
  return out.Seal(order);
}

}  // namespace tf_databuf
