// Turns rows into the segments of one run.

#ifndef KERNELS_CORE_SNAPSHOT_WRITER_H_
#define KERNELS_CORE_SNAPSHOT_WRITER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/block_builder.h"
#include "kernels/core/snapshot/block_queue.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_writer.h"

namespace tf_databuf {

// How rows are spread over files.
struct Layout {
  FileNamer namer;

  // Whether each row names its shard. If not, whole segments go to Contents::shards in turn.
  bool shard_per_row = false;

  // A segment ends once it stores this much. By default segments grow with the data, up to 1 GiB:
  // small data still reaches every shard, and large data has few files.
  std::optional<int64_t> segment_bytes;

  // A segment also ends at this many rows.
  int64_t segment_rows = kMaxRows;
};

// Not thread-safe. After an error it is of no more use. What it has not flushed when it is
// destroyed is lost, and may leave files that no segment names.
class Writer {
 public:
  // Continues after `contents`, which needs a shard unless rows name theirs. `files`, `executor`
  // and `schema` must outlive the writer.
  Writer(FileSystem& files, Executor& executor, const std::string& folder, const std::string& run,
         const Schema& schema, const EncodingOptions& encoding, Layout layout, Contents contents);

  // Creates the first file now. Only before the first Append().
  absl::Status Touch() { return segments_.Touch(NextShard()); }

  // `shard_value` counts only if rows name their shard. It is that of all these rows.
  absl::Status Append(const Batch& batch, int64_t shard_value = 0);

  // Ends the segment, and gives all that has been written, which is now durable.
  absl::StatusOr<Contents> Flush();

  // After the last Flush(): the same rows, with neighbouring segments that flushes have cut short
  // copied into larger ones. Their old files stay, for the saves that name them.
  absl::StatusOr<std::vector<Segment>> Merged(FileSystem& files, const std::string& folder,
                                              const Schema& schema);

  int64_t rows() const { return contents_.rows; }

  // Whether Flush() would cut no block short. Always so where rows name their shard.
  bool between_blocks() const { return block_.rows() == 0; }

 private:
  struct Shard {
    int number;
    BlockBuilder block;
    std::vector<uint32_t> rows;  // The block's, counted within the segment.
  };

  int NextShard() const { return segments_.sealed().size() % num_dealt_shards_; }
  int64_t SegmentBytesAfter(int64_t bytes) const;
  size_t CountMergeable(absl::Span<const Segment> segments, int64_t bytes_before,
                        int64_t small) const;
  int64_t RoomIn(const BlockBuilder& block) const;
  absl::Status PushInTurn();
  absl::Status StoreInTurn(const EncodedBlock& block);

  absl::Status AppendToShard(const Batch& batch, int64_t row, int64_t shard_value);
  absl::Status PushShard(Shard& shard);
  absl::Status PushShards();
  absl::Status Seal();

  const Layout layout_;
  const int64_t block_bytes_;
  const int num_dealt_shards_;
  Contents contents_;  // Its segments are in segments_.

  BlockBuilder block_;  // It stays empty where rows name their shard.

  std::map<int64_t, Shard> shards_;  // By value.
  std::vector<uint32_t> order_;      // See FinishIndex().
  int64_t placed_rows_ = 0;
  int64_t buffered_bytes_ = 0;
  int64_t segment_bytes_ = 0;

  SegmentWriter segments_;  // Belongs to the queue's threads, unless the queue is drained.
  BlockQueue queue_;        // Last, so that it stops before what it uses is destroyed.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_WRITER_H_
