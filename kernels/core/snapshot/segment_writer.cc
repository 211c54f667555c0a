#include "kernels/core/snapshot/segment_writer.h"

#include "kernels/core/crc32c.h"
#include "kernels/core/snapshot/index.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Further files are opened for each block, so that any number of shards fits a descriptor limit.
constexpr size_t kMaxOpenFiles = 128;

// Smaller chunks are joined, since copying one costs less than a call to write it.
constexpr size_t kMinWriteBytes = 32 << 10;

}  // namespace

SegmentWriter::SegmentWriter(FileSystem& files, std::string folder, std::string run,
                             FileNamer namer, std::vector<Segment> sealed)
    : files_(files),
      folder_(std::move(folder)),
      namer_(std::move(namer)),
      sealed_(std::move(sealed)),
      open_{std::move(run)} {
  for (const Segment& segment : sealed_) {
    for (const SegmentFile& file : segment.files) sealed_bytes_ += file.size;
  }
}

absl::Status SegmentWriter::Touch(int shard) {
  if (file_of_shard_.count(shard) > 0) return absl::OkStatus();
  TDB_ASSIGN_OR_RETURN(std::string name, namer_(shard, sealed_.size()));
  const int file = file_of_shard_[shard] = open_.files.size();
  open_.files.push_back({std::move(name), 0, shard});
  const std::string path = PathOf(file);
  TDB_RETURN_IF_ERROR(files_.CreateFolder(ParentPath(path)));
  TDB_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> handle, files_.Create(path));
  if (handles_.size() == kMaxOpenFiles) return handle->Close();
  handles_.push_back(std::move(handle));
  return absl::OkStatus();
}

absl::Status SegmentWriter::Add(const EncodedBlock& block, int shard) {
  TDB_RETURN_IF_ERROR(Touch(shard));
  const int file = file_of_shard_[shard];
  std::vector<absl::string_view> pieces;
  features_.insert(kPagesFeature);
  for (const EncodedChunk& chunk : block.chunks) {
    pieces.push_back(chunk.bytes);
    if (chunk.info.codec == Codec::kDictionary) features_.insert(kDictionaryFeature);
  }
  ++open_blocks_;
  AppendIndexEntry(block, file, &entries_);
  open_.rows += block.rows;
  return Write(file, pieces);
}

absl::Status SegmentWriter::Write(int file, absl::Span<const absl::string_view> pieces) {
  std::unique_ptr<WritableFile> reopened;
  if (static_cast<size_t>(file) >= handles_.size()) {
    TDB_ASSIGN_OR_RETURN(reopened, files_.Append(PathOf(file)));
  }
  WritableFile& out = reopened ? *reopened : *handles_[file];
  std::string joined;
  for (const absl::string_view piece : pieces) {
    open_.files[file].size += piece.size();
    open_bytes_ += piece.size();
    if (piece.size() < kMinWriteBytes) {
      joined.append(piece.data(), piece.size());
      continue;
    }
    if (!joined.empty()) TDB_RETURN_IF_ERROR(out.Append(std::exchange(joined, "")));
    TDB_RETURN_IF_ERROR(out.Append(piece));
  }
  if (!joined.empty()) TDB_RETURN_IF_ERROR(out.Append(joined));
  return reopened ? reopened->Close() : absl::OkStatus();
}

absl::Status SegmentWriter::Seal(absl::Span<const uint32_t> order) {
  if (open_.rows > 0) {
    const std::string index = FinishIndex(std::exchange(open_blocks_, 0), entries_, order);
    open_.page_bytes = kPageBytes;
    open_.index_size = index.size();
    open_.index_crc = Crc32c(index);
    TDB_RETURN_IF_ERROR(Write(0, {index}));
  }
  for (const std::unique_ptr<WritableFile>& handle : handles_) TDB_RETURN_IF_ERROR(handle->Close());
  for (size_t file = 0; file < open_.files.size(); ++file) {
    if (open_.rows == 0) {
      TDB_RETURN_IF_ERROR(files_.Remove(PathOf(file)));
    } else {
      unsynced_.insert({PathOf(file), ParentPath(PathOf(file))});
    }
  }
  if (open_.rows > 0) sealed_.push_back(open_);
  sealed_bytes_ += std::exchange(open_bytes_, 0);
  open_ = Segment{open_.run};
  entries_.clear();
  file_of_shard_.clear();
  handles_.clear();
  return absl::OkStatus();
}

absl::Status SegmentWriter::Sync() {
  // Whoever made the snapshot's folder may not have synced its entry.
  unsynced_.insert({JoinPath(folder_, open_.run), folder_, ParentPath(folder_)});
  const std::vector<std::string> paths(unsynced_.begin(), unsynced_.end());
  unsynced_.clear();
  return files_.Sync(paths);
}

}  // namespace tf_databuf
