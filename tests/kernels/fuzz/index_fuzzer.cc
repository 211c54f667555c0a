// Parses a segment's index. The input is the segment's rows and the sizes of its two files' blocks,
// as uint32, and then the index.

#include "tests/kernels/fuzz/samples.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tf_databuf;
  if (size < 12) return 0;
  const char* input = reinterpret_cast<const char*>(data);
  const auto number = [input](int i) { return int64_t{LoadUnaligned<uint32_t>(input + 4 * i)}; };
  const int64_t index_size = size - 12;
  const Segment segment{"run",      number(0), {{"a", number(1) + index_size}, {"b", number(2)}},
                        index_size, 0,         kPageBytes};
  const absl::StatusOr<Index> index =
      Index::Parse({input + 12, size - 12}, SampleSchema(), segment);
  if (!index.ok()) return 0;

  for (int b = 0; b < index->num_blocks(); ++b) {
    int64_t end = index->block(b).offset;
    for (int i = 0; i < SampleSchema().num_chunks(); ++i) {
      const int64_t size = index->chunk(b, i).size;
      end += size;
      if (size < 8 * kPageBytes) index->Verifies(b, i, std::string(size, '\0'));
    }
    if (end > number(1 + index->block(b).file)) std::abort();
  }
  for (int64_t row = 0; index->reorders() && row < segment.rows; ++row) {
    if (index->PlaceOf(row) >= index->starts().back()) std::abort();
  }
  return 0;
}

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace tf_databuf;
  for (int variety = 0; variety < 8; ++variety) {
    std::string input, entries;
    AppendBytes<uint32_t>(8, &input);
    for (int file = 0; file < 2; ++file) {
      const EncodedBlock block = SampleBlock(4, variety + file);
      AppendIndexEntry(block, file, &entries);
      uint32_t size = 0;
      for (const EncodedChunk& chunk : block.chunks) size += chunk.info.size;
      AppendBytes(size, &input);
    }
    const std::vector<uint32_t> order = {0, 2, 1, 3, 7, 6, 5, 4};
    WriteSeed(variety, input + FinishIndex(2, entries, {order.data(), variety % 2 * 8u}));
  }
  return 0;
}
