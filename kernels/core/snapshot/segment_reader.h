// Reads and checks the files of one segment.

#ifndef KERNELS_CORE_SNAPSHOT_SEGMENT_READER_H_
#define KERNELS_CORE_SNAPSHOT_SEGMENT_READER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/mutex.h"
#include "kernels/core/snapshot/block_cache.h"
#include "kernels/core/snapshot/index.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/paged_block.h"

namespace tf_databuf {

// Opens each file when it is first needed. Thread-safe. Any fault of the stored data is DataLoss
// that names the file.
class SegmentReader {
 public:
  // Reads the index. `files`, `schema` and `segment` must outlive the reader, and the reader the
  // blocks that it loads.
  static absl::StatusOr<std::unique_ptr<SegmentReader>> Open(FileSystem& files, std::string folder,
                                                             const Schema& schema,
                                                             const Segment& segment);

  const Index& index() const { return *index_; }

  // Loads the chunks whose entries in `wanted` are true.
  BlockCache::Loaded Load(int block, const std::vector<bool>& wanted);

  // Whether those chunks are mapped, and can be read in place, page by page.
  bool HasPages(int block, const std::vector<bool>& wanted);

  // For such a block: whether those chunks are in memory, or with a `row` the page of the largest
  // where about that row is. Reads nothing.
  bool InMemory(int block, const std::vector<bool>& wanted, std::optional<int64_t> row = {});

  // For such a block. `wanted` must outlive the result.
  std::unique_ptr<PagedBlock> Page(int block, const std::vector<bool>& wanted, bool is_checked);

  // A block as it is stored, once it has passed its checksums.
  absl::StatusOr<EncodedBlock> Copy(int block);

  // About how much memory it takes.
  int64_t held_bytes() const;

  // DataLoss unless every file is there with its size.
  absl::Status CheckSizes() const;

  // Whether a mapped file is no longer as it was when its blocks were checked. Asks the file
  // system about up to `max_files`, and about others the next time.
  bool Changed(size_t max_files);

  // Whether a reader has seen zeros in place of the index.
  bool index_faulted() const { return index_mapping_ != nullptr && index_mapping_->faulted(); }

 private:
  struct File {
    std::string name;  // Relative to the snapshot's folder.
    FileStat stat;
    std::unique_ptr<MappedFile> mapping;  // May be null.
  };

  SegmentReader(FileSystem& files, std::string folder, const Schema& schema,
                const Segment& segment);

  absl::StatusOr<FileStat> StatFile(int number) const;
  absl::StatusOr<const File*> OpenFile(int number);

  // These three read through `mapping`, or from the file if it is null.
  absl::Status ReadIndex(const File& file, const MappedFile* mapping);
  BlockCache::Loaded ReadBlock(const File& file, const MappedFile* mapping, int number,
                               const std::vector<bool>& wanted);
  absl::StatusOr<const char*> Fetch(const File& file, const MappedFile* mapping, int64_t offset,
                                    int64_t size, std::vector<Bytes>* buffers);

  absl::Status Damaged(const File& file, int block, int64_t offset, absl::string_view how) const;
  absl::Status Explain(const absl::Status& status, const std::string& name) const;

  FileSystem& files_;
  const std::string folder_;
  const Schema& schema_;
  const Segment& segment_;
  std::vector<Bytes> index_buffers_;
  const MappedFile* index_mapping_ = nullptr;
  std::optional<Index> index_;
  Mutex mutex_;
  std::vector<std::unique_ptr<const File>> opened_ ABSL_GUARDED_BY(mutex_);
  std::vector<const File*> mapped_ ABSL_GUARDED_BY(mutex_);
  size_t next_to_check_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_SEGMENT_READER_H_
