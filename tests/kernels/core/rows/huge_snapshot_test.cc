// A snapshot of 10^10 rows and 100 TB, whose files are made up as they are read. The program prints
// the figures that stand in docs/format.md.

#include <malloc.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/match.h"
#include "kernels/core/crc32c.h"
#include "kernels/core/plans/row_order.h"
#include "kernels/core/rows/lookahead.h"
#include "kernels/core/snapshot/runs.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

extern "C" __attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes();

namespace tf_databuf {
namespace {

constexpr int64_t kRowBytes = 10'000, kBlockRows = 105, kSegmentBlocks = 1024;
constexpr int64_t kSegmentRows = kBlockRows * kSegmentBlocks;
constexpr int64_t kSegments = 10'000'000'000 / kSegmentRows + 1;

int64_t AllocatedBytes() {
  if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Its successor needs glibc 2.33.
  const struct mallinfo info = mallinfo();
#pragma GCC diagnostic pop
  return int64_t{info.uordblks} + info.hblkhd;
}

// All segments have the same bytes. A row holds its block's number, and then its place in the block
// in each of 10,000 bytes.
class HugeSnapshot : public MemoryFileSystem {
 public:
  HugeSnapshot() {
    for (int row = 0; row < kBlockRows; ++row) block_.append(kRowBytes, row);
    EncodedBlock block{kBlockRows,
                       {EncodedAs(Codec::kRaw, kBlockRows, 1, std::string(kBlockRows, '\0')),
                        EncodedAs(Codec::kRaw, block_.size(), 1, block_)}};
    block_.insert(0, kBlockRows, '\0');
    std::string entries;
    for (; block.chunks[0].info.base < kSegmentBlocks; ++block.chunks[0].info.base) {
      AppendIndexEntry(block, 0, &entries);
    }
    index_ = FinishIndex(kSegmentBlocks, entries, {});

    Metadata metadata{true, 0, {NewRunName()}};
    metadata.schema = VALUE_OF(Schema::Create({{"block", "int64", 8, std::vector<int64_t>{}},
                                               {"x", "uint8", 1, std::vector{kRowBytes}}}));
    metadata.contents = {
        kSegments * kSegmentRows, kSegments * kSegmentRows * (kRowBytes + 8), 0, {0}};
    Segment segment{metadata.runs[0], kSegmentRows, {}, index_size(), Crc32c(index_), kPageBytes};
    for (int64_t number = 0; number < kSegments; ++number) {
      segment.files = {{NameOf(number), data_size() + index_size()}};
      metadata.contents.segments.push_back(segment);
    }
    EXPECT_OK(CreateFolder("/s"));
    EXPECT_OK(Publish(*this, JoinPath("/s", kMetadataName), FormatMetadata(metadata), true));
  }

  static std::string NameOf(int64_t segment) {
    return absl::StrCat("00000000.shard/", Numbered(segment), ".snapshot");
  }
  int64_t index_size() const { return index_.size(); }

  absl::StatusOr<FileStat> Stat(const std::string& path) override {
    if (!absl::EndsWith(path, ".snapshot")) return MemoryFileSystem::Stat(path);
    return FileStat{data_size() + index_size()};
  }
  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override {
    bytes_read += out.size();
    peak = std::max(peak, AllocatedBytes());
    if (!absl::EndsWith(path, ".snapshot")) return MemoryFileSystem::Read(path, offset, out);
    const bool is_index = offset == data_size();
    ++(is_index ? indexes_read : blocks_read);
    last_path = path;
    const std::string& bytes = is_index ? index_ : block_;
    EXPECT(out.size() == bytes.size() && offset % block_.size() == 0);
    bytes.copy(out.data(), out.size());
    return absl::OkStatus();
  }

  int64_t bytes_read = 0, indexes_read = 0, blocks_read = 0, peak = 0;
  std::string last_path;

 private:
  int64_t data_size() const { return kSegmentBlocks * block_.size(); }

  std::string block_, index_;
};

void ExpectRows(RowReader& reader, absl::Span<const int64_t> rows) {
  const Selection selection = VALUE_OF(reader.Select(rows));
  std::vector<int64_t> blocks(rows.size());
  std::string bytes(rows.size() * kRowBytes, '\0');
  EXPECT_OK(selection.CopyFixed(0, reinterpret_cast<char*>(blocks.data()), reader.executor()));
  EXPECT_OK(selection.CopyFixed(1, bytes.data(), reader.executor()));
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(blocks[i] * kBlockRows + bytes[i * kRowBytes], rows[i] % kSegmentRows);
  }
}

TEST(MemoryStaysWithinItsLimitInAnyOrder) {
  constexpr int64_t kBatch = 8, kMiB = 1 << 20;
  HugeSnapshot files;
  InlineExecutor executor;
  const int64_t before_opening = AllocatedBytes();
  const auto metadata = std::make_shared<Metadata>(*VALUE_OF(ReadMetadata(files, "/s")));
  const Contents& contents = metadata->contents;
  EXPECT(contents.rows >= 10'000'000'000);
  EXPECT_EQ(files.indexes_read + files.blocks_read, 0);
  std::cout << "Metadata: " << files.bytes_read << " bytes read, "
            << AllocatedBytes() - before_opening << " held. An index: " << files.index_size()
            << "\n";

  struct Case {
    const char* name;
    bool shuffle;
    int64_t window_bytes, memory, rows, max_bytes_per_row;
  };
  for (const Case& each : {Case{"In order", false, 0, 128 * kMiB, 200'000, 11'000},
                           Case{"Windows", true, 16 * kMiB, 128 * kMiB, 40'000, 25'000},
                           Case{"Full shuffle", true, 0, 128 * kMiB, 1000, 2'200'000},
                           Case{"Full shuffle", true, 0, 16 * kMiB, 400, 2'200'000}}) {
    setenv(kMemoryVariable, std::to_string(each.memory).c_str(), 1);
    const std::shared_ptr<Table> table = VALUE_OF(Table::Open(files, executor, "/s", metadata));
    const auto reader =
        VALUE_OF(RowReader::Open(std::make_shared<RowSource>(RowSource::Of(table))));
    const Ordering ordering{"", contents.rows, contents.bytes, each.shuffle, 1, each.window_bytes};
    const std::shared_ptr<const Plan> plan = InBatches(RowOrder(ordering), {kBatch}, true);
    Lookahead steps(*plan, plan->Open(0, {}), *reader, nullptr);
    const int64_t start = AllocatedBytes(), first = contents.rows / 2;
    files.bytes_read = files.indexes_read = files.peak = 0;
    BatchRows step;
    for (int64_t position = first; position < first + each.rows;) {
      EXPECT_OK(steps.Next(&position, &step));
      ExpectRows(*reader, step.rows);
    }
    std::cout << each.name << " in " << each.memory / kMiB << " MiB: " << each.rows << " rows, "
              << files.indexes_read << " indexes, " << files.bytes_read / each.rows
              << " bytes a row, peak " << (files.peak - start) / kMiB << " MiB\n";
    EXPECT(files.bytes_read > 5 * each.memory);
    EXPECT(files.bytes_read <= each.max_bytes_per_row * each.rows);
    // A batch holds an index and a block for each of its rows, whatever the limit.
    EXPECT(files.peak - start <= each.memory + kBatch * 5 * kMiB / 2);

    ExpectRows(*reader, {contents.rows - 1});
    EXPECT(absl::EndsWith(files.last_path, HugeSnapshot::NameOf(kSegments - 1)));
  }
  unsetenv(kMemoryVariable);
}

}  // namespace
}  // namespace tf_databuf
