#include "kernels/core/snapshot/index.h"

#include "kernels/core/crc32c.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kHeaderBytes = 4;
constexpr int64_t kBlockEntryBytes = 8;
constexpr int64_t kChunkEntryBytes = 30;  // With the checksum of its first page.

template <typename T>
T Take(const char*& bytes) {
  return LoadUnaligned<T>(std::exchange(bytes, bytes + sizeof(T)));
}

// Whether a column's chunks have the counts that `rows` rows imply, and are readable in place
// where they have to be.
bool ChunksFit(const Schema& schema, int column, int64_t rows, const ChunkInfo* chunks) {
  const bool coded =
      schema[column].holds_strings() && chunks[schema.chunk(column, kStringEnds)].IsPlausibleWith(
                                            chunks[schema.chunk(column, kValues)]);
  for (const Stream stream : {kShapes, kRowEnds, kStringEnds, kValues}) {
    if (schema.chunk(column, stream) < 0 || (coded && stream >= kStringEnds)) continue;
    const ChunkInfo& info = chunks[schema.chunk(column, stream)];
    if (!info.IsPlausible(schema.width(column, stream), rows)) return false;
    if (stream != kValues && info.codec != Codec::kRaw) return false;
  }
  const auto count = [&](Stream stream) { return chunks[schema.chunk(column, stream)].count; };
  if (const int64_t elements = schema.row_elements(column); elements >= 0) {
    return count(schema[column].holds_strings() ? kStringEnds : kValues) == rows * elements;
  }
  return count(kRowEnds) == rows && count(kShapes) % rows == 0 && count(kShapes) / rows <= kMaxRank;
}

bool IsPermutation(const Index& index, int64_t rows) {
  std::vector<bool> taken(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t place = index.PlaceOf(row);
    if (place >= rows || taken[place]) return false;
    taken[place] = true;
  }
  return true;
}

}  // namespace

void AppendIndexEntry(const EncodedBlock& block, int file, std::string* entries) {
  AppendBytes<uint32_t>(file, entries);
  AppendBytes<uint32_t>(block.rows, entries);
  for (const EncodedChunk& chunk : block.chunks) {
    AppendBytes(chunk.info.size, entries);
    AppendBytes(chunk.info.count, entries);
    AppendBytes(chunk.info.base, entries);
    AppendBytes(chunk.checksums[0], entries);
    AppendBytes(chunk.info.width, entries);
    AppendBytes(chunk.info.codec, entries);
    for (size_t page = 1; page < chunk.checksums.size(); ++page) {
      AppendBytes(chunk.checksums[page], entries);
    }
  }
}

std::string FinishIndex(int64_t num_blocks, absl::string_view entries,
                        absl::Span<const uint32_t> order) {
  std::string index;
  AppendBytes<uint32_t>(num_blocks, &index);
  absl::StrAppend(&index, entries,
                  absl::string_view(reinterpret_cast<const char*>(order.data()), 4 * order.size()));
  return index;
}

absl::StatusOr<Index> Index::Parse(absl::string_view bytes, const Schema& schema,
                                   const Segment& segment) {
  const auto malformed = [](absl::string_view what) {
    return absl::DataLossError(absl::StrCat("has ", what));
  };
  if (bytes.size() < kHeaderBytes) return malformed("no header");
  const char* next = bytes.data();
  const int64_t num_blocks = Take<uint32_t>(next);
  const auto left = [&] { return bytes.data() + bytes.size() - next; };
  if (num_blocks * (kBlockEntryBytes + kChunkEntryBytes * schema.num_chunks()) > left()) {
    return malformed("the wrong size");
  }

  Index index;
  index.page_bytes_ = segment.page_bytes;
  index.num_chunks_ = schema.num_chunks();
  index.chunks_.reserve(num_blocks * schema.num_chunks());
  index.blocks_.reserve(num_blocks);
  index.starts_.reserve(num_blocks + 1);
  index.starts_.push_back(0);
  std::vector<int64_t> filled(segment.files.size());
  std::vector<ChunkInfo> chunks(schema.num_chunks());
  for (int64_t b = 0; b < num_blocks; ++b) {
    if (left() < kBlockEntryBytes) return malformed("the wrong size");
    const uint32_t file = Take<uint32_t>(next), rows = Take<uint32_t>(next);
    if (file >= filled.size() || rows == 0 || rows > kMaxBlockRows) {
      return malformed("an impossible block");
    }
    for (ChunkInfo& info : chunks) {
      if (left() < kChunkEntryBytes) return malformed("the wrong size");
      info = {Take<int64_t>(next), Take<int64_t>(next), Take<uint64_t>(next)};
      const uint32_t checksum = Take<uint32_t>(next);
      info.width = Take<uint8_t>(next);
      info.codec = Take<Codec>(next);
      const int64_t more_pages = info.size > 0 ? (info.size - 1) / segment.page_bytes : 0;
      if (more_pages > left() / 4) return malformed("the wrong size");
      if (more_pages > 0) index.bytes_ = bytes;
      index.chunks_.push_back({info, checksum, static_cast<uint32_t>(next - bytes.data())});
      next += 4 * more_pages;
    }
    for (int column = 0; column < schema.size(); ++column) {
      if (!ChunksFit(schema, column, rows, chunks.data())) return malformed("an impossible chunk");
    }
    index.blocks_.push_back({filled[file], static_cast<int32_t>(rows), static_cast<int32_t>(file)});
    index.starts_.push_back(index.starts_.back() + rows);
    for (int i = 0; i < schema.num_chunks(); ++i) filled[file] += chunks[i].size;
    if (filled[file] > segment.files[file].size) return malformed("a block beyond its file");
  }
  for (size_t file = 0; file < filled.size(); ++file) {
    if (filled[file] + (file == 0 ? segment.index_size : 0) != segment.files[file].size) {
      return malformed("blocks that do not fill their files");
    }
  }
  if (index.starts_.back() != segment.rows) return malformed("the wrong number of rows");
  if (left() != 0 && left() != 4 * segment.rows) return malformed("the wrong size");
  index.order_ = absl::string_view(next, left());
  if (index.reorders()) index.bytes_ = bytes;
  if (index.reorders() && !IsPermutation(index, segment.rows)) return malformed("no valid order");
  return index;
}

int64_t Index::held_bytes() const {
  return blocks_.size() * (sizeof(Block) + sizeof(int64_t)) + chunks_.size() * sizeof(Entry);
}

bool Index::VerifiesPage(int block, int number, int64_t page, absl::string_view stored) const {
  const Entry& expected = entry(block, number);
  if (page == 0) return Crc32c(stored) == expected.checksum;
  return Crc32c(stored) == LoadUnaligned<uint32_t>(&bytes_[expected.more_start + 4 * (page - 1)]);
}

bool Index::Verifies(int block, int number, absl::string_view stored) const {
  const Entry& expected = entry(block, number);
  if (static_cast<int64_t>(stored.size()) <= page_bytes_)
    return VerifiesPage(block, number, 0, stored);
  const std::vector<uint32_t> found = Crc32cOfPages(stored, page_bytes_);
  return found[0] == expected.checksum &&
         std::memcmp(&found[1], &bytes_[expected.more_start], 4 * (found.size() - 1)) == 0;
}

}  // namespace tf_databuf
