#include "kernels/core/snapshot/segment_reader.h"

#include <algorithm>

#include "kernels/core/crc32c.h"
#include "kernels/core/errors.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// A mapping that has failed shows zeros, which look like damage. A plain read tells what is wrong.
template <typename Read>
auto ReadAroundFaults(const MappedFile* mapping, Read read) {
  auto result = read(mapping);
  if (mapping != nullptr && mapping->faulted()) result = read(nullptr);
  return result;
}

}  // namespace

SegmentReader::SegmentReader(FileSystem& files, std::string folder, const Schema& schema,
                             const Segment& segment)
    : files_(files),
      folder_(std::move(folder)),
      schema_(schema),
      segment_(segment),
      opened_(segment.files.size()) {}

absl::StatusOr<std::unique_ptr<SegmentReader>> SegmentReader::Open(FileSystem& files,
                                                                   std::string folder,
                                                                   const Schema& schema,
                                                                   const Segment& segment) {
  std::unique_ptr<SegmentReader> reader(new SegmentReader(files, folder, schema, segment));
  TDB_ASSIGN_OR_RETURN(const File* file, reader->OpenFile(0));
  TDB_RETURN_IF_ERROR(ReadAroundFaults(file->mapping.get(), [&](const MappedFile* mapping) {
    return reader->ReadIndex(*file, mapping);
  }));
  return reader;
}

absl::Status SegmentReader::ReadIndex(const File& file, const MappedFile* mapping) {
  TDB_ASSIGN_OR_RETURN(const char* start, Fetch(file, mapping, file.stat.size - segment_.index_size,
                                                segment_.index_size, &index_buffers_));
  const absl::string_view bytes(start, segment_.index_size);
  absl::StatusOr<Index> index = Crc32c(bytes) == segment_.index_crc
                                    ? Index::Parse(bytes, schema_, segment_)
                                    : absl::DataLossError("fails its checksum");
  if (!index.ok()) {
    return DamageError(folder_,
                       absl::StrCat("the index of ", file.name, " ", index.status().message()));
  }
  index_ = *std::move(index);
  index_mapping_ = mapping;
  if (!index_->needs_bytes()) index_buffers_.clear();
  return absl::OkStatus();
}

BlockCache::Loaded SegmentReader::Load(int number, const std::vector<bool>& wanted) {
  TDB_ASSIGN_OR_RETURN(const File* file, OpenFile(index_->block(number).file));
  return ReadAroundFaults(file->mapping.get(), [&](const MappedFile* mapping) {
    return ReadBlock(*file, mapping, number, wanted);
  });
}

BlockCache::Loaded SegmentReader::ReadBlock(const File& file, const MappedFile* mapping, int number,
                                            const std::vector<bool>& wanted) {
  const Index::Block& where = index_->block(number);
  auto block = std::make_shared<LoadedBlock>();
  block->rows = where.rows;
  block->chunks.resize(schema_.num_chunks());
  block->mapping = mapping;
  block->file = &file.name;

  const char* stored = nullptr;
  int64_t offset = where.offset;
  for (int i = 0; i < schema_.num_chunks(); offset += index_->chunk(number, i++).size) {
    if (!wanted[i]) continue;
    if (i == 0 || !wanted[i - 1]) {
      // Neighbours are fetched together: a remote read costs the same whatever its size.
      int64_t size = 0;
      for (int j = i; j < schema_.num_chunks() && wanted[j]; ++j) {
        size += index_->chunk(number, j).size;
      }
      TDB_ASSIGN_OR_RETURN(stored, Fetch(file, mapping, offset, size, &block->buffers));
    }
    const ChunkInfo info = index_->chunk(number, i);
    const absl::StatusOr<Chunk> chunk =
        index_->Verifies(number, i, absl::string_view(stored, info.size))
            ? Chunk::Open(info, stored, where.rows, &block->buffers)
            : absl::DataLossError("fails its checksum");
    if (!chunk.ok()) return Damaged(file, number, offset, chunk.status().message());
    block->chunks[i] = *chunk;
    stored += info.size;
  }
  return block;
}

bool SegmentReader::HasPages(int block, const std::vector<bool>& wanted) {
  for (int i = 0; i < schema_.num_chunks(); ++i) {
    if (wanted[i] && index_->chunk(block, i).is_compressed_whole()) return false;
  }
  // The index's file is open, and tells without a call whether any can be mapped.
  if (index_mapping_ == nullptr) return false;
  const File* file = OpenFile(index_->block(block).file).value_or(nullptr);
  return file != nullptr && file->mapping != nullptr && !file->mapping->faulted();
}

bool SegmentReader::InMemory(int block, const std::vector<bool>& wanted,
                             std::optional<int64_t> row) {
  const Index::Block& where = index_->block(block);
  const MappedFile& mapping = *(*OpenFile(where.file))->mapping;
  RowRange largest, neighbours{where.offset, 0};
  for (int i = 0; i < schema_.num_chunks(); ++i) {
    const RowRange chunk{neighbours.first + neighbours.count, index_->chunk(block, i).size};
    if (wanted[i]) {
      neighbours.count += chunk.count;
      if (chunk.count > largest.count) largest = chunk;
      continue;
    }
    if (!row && !mapping.InMemory(neighbours.first, neighbours.count)) return false;
    neighbours = {chunk.first + chunk.count, 0};
  }
  if (!row) return mapping.InMemory(neighbours.first, neighbours.count);
  const int64_t middle = largest.count * ((*row + 0.5) / where.rows);
  return largest.count == 0 || mapping.InMemory(largest.first + middle, 1);
}

std::unique_ptr<PagedBlock> SegmentReader::Page(int block, const std::vector<bool>& wanted,
                                                bool is_checked) {
  const File& file = **OpenFile(index_->block(block).file);
  return std::make_unique<PagedBlock>(schema_, *index_, block, wanted, *file.mapping, file.name,
                                      is_checked);
}

absl::StatusOr<EncodedBlock> SegmentReader::Copy(int number) {
  const Index::Block& where = index_->block(number);
  TDB_ASSIGN_OR_RETURN(const File* file, OpenFile(where.file));
  int64_t size = 0;
  for (int i = 0; i < schema_.num_chunks(); ++i) size += index_->chunk(number, i).size;
  std::vector<Bytes> buffers;
  TDB_ASSIGN_OR_RETURN(const char* stored, Fetch(*file, nullptr, where.offset, size, &buffers));
  EncodedBlock block;
  block.rows = where.rows;
  int64_t done = 0;
  for (int i = 0; i < schema_.num_chunks(); done += index_->chunk(number, i++).size) {
    const ChunkInfo& info = index_->chunk(number, i);
    const absl::string_view bytes(stored + done, info.size);
    if (!index_->Verifies(number, i, bytes)) {
      return Damaged(*file, number, where.offset + done, "fails its checksum");
    }
    block.chunks.push_back({info, std::string(bytes), Crc32cOfPages(bytes, kPageBytes)});
  }
  return block;
}

int64_t SegmentReader::held_bytes() const {
  // A mapping stands for its first page tables, and a process can have only so many.
  constexpr int64_t kMappingBytes = 64 << 10, kOwnBytes = 1 << 10;
  return kOwnBytes + index_->held_bytes() + sizeof(void*) * segment_.files.size() +
         (index_buffers_.empty() ? 0 : segment_.index_size) +
         (index_mapping_ == nullptr ? 0 : kMappingBytes);
}

absl::Status SegmentReader::CheckSizes() const {
  for (size_t i = 0; i < segment_.files.size(); ++i) TDB_RETURN_IF_ERROR(StatFile(i).status());
  return absl::OkStatus();
}

bool SegmentReader::Changed(size_t max_files) {
  MutexLock lock(mutex_);
  const auto faulted = [](const File* file) { return file->mapping->faulted(); };
  if (std::any_of(mapped_.begin(), mapped_.end(), faulted)) return true;
  for (size_t i = 0; i < std::min(max_files, mapped_.size()); ++i, ++next_to_check_) {
    const File& file = *mapped_[next_to_check_ % mapped_.size()];
    const absl::StatusOr<FileStat> now = files_.Stat(JoinPath(folder_, file.name));
    if (!now.ok() || !(*now == file.stat)) return true;
  }
  return false;
}

absl::StatusOr<FileStat> SegmentReader::StatFile(int number) const {
  const std::string name = segment_.path(number);
  const absl::StatusOr<FileStat> stat = files_.Stat(JoinPath(folder_, name));
  if (!stat.ok()) return Explain(stat.status(), name);
  if (stat->is_folder) return DamageError(folder_, absl::StrCat(name, " is a folder"));
  if (stat->size != segment_.files[number].size) {
    return DamageError(folder_, absl::StrCat(name, " has ", stat->size, " bytes instead of ",
                                             segment_.files[number].size));
  }
  return stat;
}

absl::StatusOr<const SegmentReader::File*> SegmentReader::OpenFile(int number) {
  MutexLock lock(mutex_);
  if (opened_[number] != nullptr) return opened_[number].get();

  auto file = std::make_unique<File>();
  file->name = segment_.path(number);
  TDB_ASSIGN_OR_RETURN(file->stat, StatFile(number));
  absl::StatusOr<std::unique_ptr<MappedFile>> mapping = files_.Map(JoinPath(folder_, file->name));
  if (!mapping.ok()) return Explain(mapping.status(), file->name);
  // It may have been replaced between the two calls.
  if (*mapping != nullptr && static_cast<int64_t>((*mapping)->bytes().size()) == file->stat.size) {
    file->mapping = *std::move(mapping);
    mapped_.push_back(file.get());
  }
  opened_[number] = std::move(file);
  return opened_[number].get();
}

absl::StatusOr<const char*> SegmentReader::Fetch(const File& file, const MappedFile* mapping,
                                                 int64_t offset, int64_t size,
                                                 std::vector<Bytes>* buffers) {
  BytesLoaded() += size;
  if (mapping != nullptr) {
    if (size > 0 && !mapping->InMemory(offset + size / 2, 1)) mapping->Fetch(offset, size);
    return mapping->bytes().data() + offset;
  }
  const absl::Span<char> buffer = buffers->emplace_back(size).span();
  const absl::Status status = files_.Read(JoinPath(folder_, file.name), offset, buffer);
  if (!status.ok()) return Explain(status, file.name);
  return buffer.data();
}

absl::Status SegmentReader::Damaged(const File& file, int block, int64_t offset,
                                    absl::string_view how) const {
  if (index_->needs_bytes() && index_faulted()) return CutShortError(folder_, segment_.path(0));
  return DamageError(folder_, absl::StrCat("block ", block, " of ", file.name, " ", how,
                                           " (offset ", offset, ")"));
}

absl::Status SegmentReader::Explain(const absl::Status& status, const std::string& name) const {
  if (absl::IsNotFound(status)) return DamageError(folder_, absl::StrCat(name, " is missing"));
  if (Means(Meaning::kEndsEarly, status))
    return DamageError(folder_, absl::StrCat(name, " is cut short"));
  return status;
}

}  // namespace tf_databuf
