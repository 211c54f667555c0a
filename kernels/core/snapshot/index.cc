#include "kernels/core/snapshot/index.h"

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kHeaderBytes = 4;
constexpr int64_t kChunkEntryBytes = 30;

int64_t EntryBytes(const Schema& schema) { return 8 + kChunkEntryBytes * schema.num_chunks(); }

template <typename T>
T Take(const char*& bytes) {
  return LoadUnaligned<T>(std::exchange(bytes, bytes + sizeof(T)));
}

// Whether a column's chunks have the counts that `rows` rows imply, and are readable in place
// where they have to be.
bool Fits(const Schema& schema, int column, int64_t rows, const ChunkInfo* chunks) {
  for (const Stream stream : {kShapes, kRowEnds, kStringEnds, kValues}) {
    if (schema.chunk(column, stream) < 0) continue;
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
    AppendBytes(chunk.info.crc, entries);
    AppendBytes(chunk.info.width, entries);
    AppendBytes(chunk.info.codec, entries);
  }
}

std::string FinishIndex(const Schema& schema, absl::string_view entries,
                        absl::Span<const uint32_t> order) {
  std::string index;
  AppendBytes<uint32_t>(entries.size() / EntryBytes(schema), &index);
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
  const int64_t order_bytes =
      static_cast<int64_t>(bytes.size()) - kHeaderBytes - num_blocks * EntryBytes(schema);
  if (order_bytes != 0 && order_bytes != 4 * segment.rows) return malformed("the wrong size");

  Index index;
  index.num_chunks_ = schema.num_chunks();
  index.chunks_.reserve(num_blocks * schema.num_chunks());
  index.starts_.push_back(0);
  std::vector<int64_t> filled(segment.files.size());
  for (int64_t b = 0; b < num_blocks; ++b) {
    const uint32_t file = Take<uint32_t>(next), rows = Take<uint32_t>(next);
    if (file >= filled.size() || rows == 0 || rows > kMaxBlockRows) {
      return malformed("an impossible block");
    }
    for (int i = 0; i < schema.num_chunks(); ++i) {
      index.chunks_.push_back({Take<int64_t>(next), Take<int64_t>(next), Take<uint64_t>(next),
                               Take<uint32_t>(next), Take<uint8_t>(next), Take<Codec>(next)});
    }
    const ChunkInfo* chunks = index.chunks_.data() + b * schema.num_chunks();
    for (int column = 0; column < schema.size(); ++column) {
      if (!Fits(schema, column, rows, chunks)) return malformed("an impossible chunk");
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
  index.order_ = absl::string_view(next, order_bytes);
  if (index.reorders() && !IsPermutation(index, segment.rows)) return malformed("no valid order");
  return index;
}

ChunkInfo Index::chunk(int block, int number) const {
  return chunks_[int64_t{block} * num_chunks_ + number];
}

}  // namespace tf_databuf
