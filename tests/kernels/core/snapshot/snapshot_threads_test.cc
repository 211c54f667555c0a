// Round trips, with real threads and real files.

#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "kernels/core/crc32c.h"
#include "kernels/core/local_file_system.h"
#include "kernels/core/permutation.h"
#include "kernels/core/random.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "kernels/core/throttle.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

struct TemporaryFolder {
  TemporaryFolder() { EXPECT(mkdtemp(path.data()) != nullptr); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }
  std::string path = std::filesystem::temp_directory_path() / "snapshot-XXXXXX";
};

TEST(ChecksumsMatchTheStandardAtEverySplit) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283u);
  std::string bytes;
  while (bytes.size() < 50021) bytes += static_cast<char>(Mix(bytes.size()));
  uint32_t piecewise = 0;
  for (size_t i = 0; i < bytes.size(); i += 7) piecewise = Crc32c(bytes.substr(i, 7), piecewise);
  EXPECT_EQ(Crc32c(bytes.substr(3), Crc32c(bytes.substr(0, 3))), piecewise);
}

TEST(RowsComeBackWhateverTheEncodingShardsAndSaves) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const int64_t rows = Derive(seed, 0) % 120;
    const int scale = seed % 3 == 0 ? 400 : 1;
    std::string identity;
    for (const int shards : {0, 3}) {
      MemoryFileSystem files;
      const StandardPolicy policy(shards);
      ThreadExecutor executor;
      const auto compression = static_cast<Compression>((seed + shards) % 4);
      const WritingOptions options{files, executor, policy, "/s", {compression}};
      std::unique_ptr<UnfinishedSnapshot> unfinished = VALUE_OF(BeginSample(options));
      EXPECT_OK(AppendSample(*unfinished, Derive(seed, shards) % (rows + 1), 5, seed, scale));
      const std::string saved = VALUE_OF(unfinished->Save());
      EXPECT_OK(AppendSample(*unfinished, rows, 5, ~seed, scale));  // These are dropped.
      EXPECT_OK(unfinished->Save());
      unfinished = VALUE_OF(UnfinishedSnapshot::Resume(options, saved));
      EXPECT_OK(AppendSample(*unfinished, rows, 5, seed, scale));
      EXPECT_OK(unfinished->Commit());

      EXPECT_EQ(VALUE_OF(CheckSample(files, "/s", seed, scale)), rows);
      const std::string now = VALUE_OF(ReadMetadata(files, "/s"))->Identity();
      EXPECT(identity.empty() || identity == now);
      identity = now;
    }
  }
}

TEST(ThreadsShareATableWhoseCacheIsTooSmall) {
  constexpr int64_t kRows = 3000;
  for (const Compression compression : {Compression::kAuto, Compression::kSnappy}) {
    const TemporaryFolder folder;
    const StandardPolicy policy(2);
    ThreadExecutor executor;
    const auto unfinished = VALUE_OF(
        BeginSample({LocalFileSystem(), executor, policy, folder.path, {compression}, kRows}));
    EXPECT_OK(AppendSample(*unfinished, kRows));
    EXPECT_OK(unfinished->Commit());

    const auto table = VALUE_OF(OpenTable(LocalFileSystem(), executor, folder.path, {{}, 1}));
    const auto shared =
        VALUE_OF(RowReader::Open(std::make_shared<RowSource>(RowSource::Of(table))));
    std::vector<std::thread> readers;
    for (int reader = 0; reader < 4; ++reader) {
      readers.emplace_back([&, order = Permutation(kRows, reader, 0)] {
        for (int64_t position = 0; position < 30; position += 3) {
          shared->Prefetch({RowRange{order(position), 1}});
          const std::vector<int64_t> rows = {order(position), order(position + 1),
                                             order(position + 2)};
          const std::vector<Values> values =
              VALUE_OF(ReadValues(VALUE_OF(shared->Select(rows)), executor));
          for (int i = 0; i < 3; ++i) EXPECT(values[i] == SampleRow(rows[i]));
        }
      });
    }
    for (std::thread& reader : readers) reader.join();
  }
}

TEST(AWriterWaitsForASlowDiskInsteadOfPilingBlocksUp) {
  constexpr int kLimit = 3, kBlocks = 40;
  ThreadExecutor executor;
  BlockQueue queue(executor, {Compression::kNone, 0, kLimit});
  std::atomic<int> stored = 0;
  const Schema schema = *Schema::Create({{"x", "uint8", 1, std::vector<int64_t>{kBlockBytes}}});
  const std::string bytes(kBlockBytes, 'x');
  Batch batch(schema);
  batch.cells(0) = {bytes, {}, {kBlockBytes}};
  EXPECT_OK(batch.Seal(1));
  for (int pushed = 1; pushed <= kBlocks; ++pushed) {
    BlockBuilder block(schema, Compression::kNone);
    block.Add(batch, 0, 1);
    EXPECT_OK(queue.Push(std::move(block), [&stored, pushed](const EncodedBlock&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // The disk.
      EXPECT_EQ(++stored, pushed);
      return absl::OkStatus();
    }));
    EXPECT(pushed - stored <= kLimit);
  }
  EXPECT_OK(queue.Drain());
  EXPECT_EQ(stored.load(), kBlocks);
}

TEST(AThrottleRunsEveryTaskAndNoMoreAtOnceThanItsLimit) {
  std::atomic<int> running = 0, done = 0;
  {
    ThreadExecutor executor;
    Throttle throttle(executor, 2);
    for (int i = 0; i < 200; ++i) {
      throttle.Schedule([&] {
        EXPECT(++running <= 2);
        std::this_thread::yield();
        --running;
        ++done;
      });
    }
  }
  EXPECT_EQ(done.load(), 200);
}

}  // namespace
}  // namespace tf_databuf
