// Puts encoded blocks into files.

#ifndef KERNELS_CORE_SNAPSHOT_SEGMENT_WRITER_H_
#define KERNELS_CORE_SNAPSHOT_SEGMENT_WRITER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/file_system.h"
#include "kernels/core/snapshot/block_builder.h"
#include "kernels/core/snapshot/metadata.h"

namespace tf_databuf {

// Gives the name, within its run, of the file that a shard has in a segment. It may refuse.
using FileNamer = std::function<absl::StatusOr<std::string>(int shard, int64_t segment)>;

// Writes one segment after another, each with a file for every shard that has blocks in it. It
// never touches a sealed segment again. Not thread-safe. After an error it is of no more use.
class SegmentWriter {
 public:
  // `files` must outlive it. `sealed` is what an earlier writer left.
  SegmentWriter(FileSystem& files, std::string folder, std::string run, FileNamer namer,
                std::vector<Segment> sealed);

  // Creates the shard's file now, rather than with its first block.
  absl::Status Touch(int shard);

  absl::Status Add(const EncodedBlock& block, int shard);

  // Ends the open segment, and leaves no file of it if it has no rows. See FinishIndex().
  absl::Status Seal(absl::Span<const uint32_t> order = {});

  // Makes the sealed segments durable.
  absl::Status Sync();

  const std::vector<Segment>& sealed() const { return sealed_; }
  int64_t sealed_bytes() const { return sealed_bytes_; }

  // Those of the format that the added blocks use.
  const std::set<std::string>& features() const { return features_; }

  // Of the open segment.
  int64_t rows() const { return open_.rows; }
  int64_t bytes() const { return open_bytes_; }
  int64_t index_bytes() const { return entries_.size(); }

 private:
  std::string PathOf(int file) const { return JoinPath(folder_, open_.path(file)); }
  absl::Status Write(int file, absl::Span<const absl::string_view> pieces);

  FileSystem& files_;
  const std::string folder_;
  const FileNamer namer_;
  std::vector<Segment> sealed_;
  int64_t sealed_bytes_ = 0;
  std::set<std::string> unsynced_;
  std::set<std::string> features_;

  Segment open_;
  int64_t open_bytes_ = 0;
  int64_t open_blocks_ = 0;
  std::string entries_;
  std::map<int, int> file_of_shard_;
  std::vector<std::unique_ptr<WritableFile>> handles_;  // Of the first files.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SEGMENT_WRITER_H_
