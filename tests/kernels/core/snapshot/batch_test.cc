// Rows give the same snapshot however they are cut into batches, and dictionaries keep to their
// limits.

#include "kernels/core/crc32c.h"
#include "kernels/core/key/rows_digest.h"
#include "kernels/core/random.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

InlineExecutor executor;

// Gives `use` the sample rows in batches of up to `max_rows`, all of whose last tensors are
// scalars.
std::vector<Values> InBatches(int rows, int max_rows, int scale,
                              const std::function<absl::Status(const Batch&)>& use) {
  std::vector<Values> all;
  for (int row = 0; row < rows; ++row) {
    all.push_back(SampleRow(row, 0, row % 50 == 0 ? scale : 1));
    all.back()[4] = {{}, {"four"}};
  }
  for (int begin = 0, count; begin < rows; begin += count) {
    count = 1 + Below(Derive(max_rows, begin), max_rows);
    EXPECT_OK(WithBatch(absl::MakeConstSpan(all).subspan(begin, count), use));
  }
  return all;
}

TEST(BatchesOfAnySizeGiveTheSameRowsIdentityAndKey) {
  constexpr int kRows = 2000;
  const StandardPolicy policy(2);
  for (const int scale : {1, 8000}) {
    std::set<std::pair<std::string, std::string>> outcomes;
    for (const int max_rows : {1, 5, 300, 100000}) {
      MemoryFileSystem files;
      const auto unfinished = VALUE_OF(BeginSample({files, executor, policy, "/s"}));
      RowsDigest digest(SampleSchema());
      const std::vector<Values> rows = InBatches(kRows, max_rows, scale, [&](const Batch& batch) {
        digest.Add(batch, executor);
        return unfinished->Append(batch);
      });
      EXPECT_OK(unfinished->Commit());
      const auto table = VALUE_OF(OpenTable(files, executor, "/s"));
      std::vector<int64_t> numbers;
      for (int row = 0; row < kRows; ++row) numbers.push_back(row);
      EXPECT(VALUE_OF(ReadRows(RowSource::Of(table), numbers)) == rows);
      outcomes.emplace(table->metadata().Identity(), digest.Result().Hex());
    }
    EXPECT_EQ(outcomes.size(), 1u);
  }
}

TEST(EachPageHasItsOwnChecksum) {
  for (const int64_t pages : {0, 1, 2, 3, 4, 7}) {
    for (const int64_t size : {pages * kPageBytes, pages * kPageBytes + 1}) {
      std::string bytes;
      while (static_cast<int64_t>(bytes.size()) < size) bytes += Mix(bytes.size());
      std::vector<uint32_t> expected;
      for (int64_t start = 0; start < std::max<int64_t>(size, 1); start += kPageBytes) {
        expected.push_back(Crc32c(bytes.substr(start, kPageBytes)));
      }
      EXPECT(Crc32cOfPages(bytes, kPageBytes) == expected);
    }
  }
}

// Whether a block of these strings has a dictionary. Either way it gives them back.
bool IsCoded(const std::vector<std::string>& strings) {
  const Schema schema = *Schema::Create({{"word", "string", 0, std::vector<int64_t>{}}});
  Batch batch(schema);
  std::string bytes;
  batch.cells(0).string_starts = {0};
  for (const std::string& string : strings) {
    batch.cells(0).string_starts.push_back((bytes += string).size());
  }
  batch.cells(0).bytes = bytes;
  EXPECT_OK(batch.Seal(strings.size()));
  BlockBuilder builder(schema, Compression::kAuto);
  builder.Add(batch, 0, strings.size() / 2);
  builder.Add(batch, strings.size() / 2, strings.size());
  const EncodedBlock encoded = std::move(builder).Encode();

  LoadedBlock block{encoded.rows};
  for (const EncodedChunk& chunk : encoded.chunks) {
    block.chunks.push_back(
        VALUE_OF(Chunk::Open(chunk.info, chunk.bytes.data(), block.rows, nullptr)));
  }
  std::vector<std::string> found;
  for (const Values& row : VALUE_OF(ReadBlock(schema, block))) found.push_back(row[0].parts[0]);
  EXPECT(found == strings);
  return encoded.chunks[0].info.IsPlausibleWith(encoded.chunks[1].info);
}

std::vector<std::string> Repeated(size_t different, size_t count) {
  std::vector<std::string> strings;
  for (size_t i = 0; i < count; ++i) strings.push_back(absl::StrCat("value ", i % different));
  return strings;
}

TEST(ADictionaryIsUsedWithinItsLimitsAndWhereItSaves) {
  for (int bits = 0; bits < 16; ++bits) {
    for (const size_t different : {1 << bits, (1 << bits) + 1}) {
      EXPECT(IsCoded(Repeated(different, 3 * different + 7)));
    }
  }
  EXPECT(IsCoded(Repeated(kMaxEntries, 3 * kMaxEntries)));
  EXPECT(!IsCoded(Repeated(kMaxEntries + 1, 3 * kMaxEntries)));
  EXPECT(IsCoded(std::vector(9, std::string(kMaxEntryBytes, 'x'))));
  EXPECT(!IsCoded(std::vector(9, std::string(kMaxEntryBytes + 1, 'x'))));
  EXPECT(IsCoded(Repeated(1000, 2100)));
  EXPECT(!IsCoded(Repeated(1000, 1500)));
}

TEST(ADictionaryTellsApartStringsThatDifferInAnyByteOrInLength) {
  std::vector<std::string> strings;
  for (int copy = 0; copy < 4; ++copy) {
    for (int size = 0; size < 20; ++size) {
      strings.emplace_back(size, '\0');
      for (int place = 0; place < size; ++place) strings.emplace_back(size, '\0')[place] = '\xff';
    }
  }
  EXPECT(IsCoded(strings));
}

}  // namespace
}  // namespace tf_databuf
