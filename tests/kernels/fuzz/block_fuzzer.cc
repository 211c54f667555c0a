// Reads every row of a block whose checksums are taken on trust, and follows some to their pages.
// The input is the block's index, and then its bytes.

#include "kernels/core/snapshot/paged_block.h"
#include "kernels/core/status.h"
#include "tests/kernels/fuzz/samples.h"

namespace tf_databuf {
namespace {

// With one checksum for each chunk, so that its size is fixed.
std::string IndexOf(EncodedBlock block) {
  for (EncodedChunk& chunk : block.chunks) chunk.checksums.resize(1);
  std::string entries;
  AppendIndexEntry(block, 0, &entries);
  return FinishIndex(1, entries, {});
}

struct FileInMemory : MappedFile {
  explicit FileInMemory(absl::string_view contents) : contents(contents) {}
  absl::string_view bytes() const override { return contents; }
  bool faulted() const override { return false; }
  void Fetch(int64_t offset, int64_t size) const override {
    if (offset < 0 || size < 0 || offset + size > static_cast<int64_t>(contents.size()))
      std::abort();
  }

  const absl::string_view contents;
};

void FetchPages(const Index& index, const FileInMemory& file, const std::string& name) {
  const std::vector<bool> wanted(SampleSchema().num_chunks(), true);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (index.chunk(0, i).is_compressed_whole()) return;
  }
  const int64_t rows = index.block(0).rows;
  for (const bool is_checked : {false, true}) {
    PagedBlock block(SampleSchema(), index, 0, wanted, file, name, is_checked);
    for (const auto goal : {PagedBlock::Goal::kAsked, PagedBlock::Goal::kChecked}) {
      for (const RowRange some : {RowRange{rows / 2, 1}, RowRange{0, rows}}) {
        for (int round = 0; block.Fetch(some, goal, round) == PagedBlock::Progress::kWaiting;) {
          if (++round == 4) std::abort();
        }
      }
    }
  }
}

absl::Status ParseBlock(absl::string_view input) {
  static const size_t index_size = IndexOf(SampleBlock(1, 0)).size();
  if (input.size() < index_size) return absl::OkStatus();
  const Schema& schema = SampleSchema();
  const int64_t rows = LoadUnaligned<uint32_t>(input.data() + 8);
  const Segment segment{"run",
                        rows,
                        {{"file", static_cast<int64_t>(input.size())}},
                        static_cast<int64_t>(index_size)};
  TDB_ASSIGN_OR_RETURN(const Index index,
                       Index::Parse(input.substr(0, index_size), schema, segment));
  if (index.num_blocks() != 1) return absl::OkStatus();
  FetchPages(index, FileInMemory(input.substr(index_size)), segment.run);

  LoadedBlock block{rows};
  block.file = &segment.run;
  std::vector<std::vector<char>> stored;  // Apart, so that a read beyond a chunk is noticed.
  const char* next = input.data() + index_size;
  for (int i = 0; i < schema.num_chunks(); ++i) {
    const ChunkInfo info = index.chunk(0, i);
    stored.emplace_back(next, next + info.size);
    next += info.size;
    TDB_ASSIGN_OR_RETURN(block.chunks.emplace_back(),
                         Chunk::Open(info, stored.back().data(), rows, &block.buffers));
  }
  return ReadBlock(schema, block).status();
}

}  // namespace
}  // namespace tf_databuf

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  for (int variety = 0; variety < 16; ++variety) {
    const tf_databuf::EncodedBlock block = tf_databuf::SampleBlock(variety < 8 ? 3 : 12, variety);
    std::string input = tf_databuf::IndexOf(block);
    for (const auto& chunk : block.chunks) input += chunk.bytes;
    if (!tf_databuf::ParseBlock(input).ok()) std::abort();
    tf_databuf::WriteSeed(variety, input);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status = tf_databuf::ParseBlock({reinterpret_cast<const char*>(data), size});
  if (!status.ok() && !absl::IsDataLoss(status)) std::abort();
  return 0;
}
