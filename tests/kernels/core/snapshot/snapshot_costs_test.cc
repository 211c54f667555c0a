// The calls to the file system grow in step with shards and parts.

#include <map>
#include <numeric>

#include "kernels/core/snapshot/garbage.h"
#include "kernels/core/snapshot/open_tables.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

class CountingFiles : public MemoryFileSystem {
 public:
  absl::StatusOr<FileStat> Stat(const std::string& path) override {
    ++stats;
    return MemoryFileSystem::Stat(path);
  }
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    ++lists[folder];
    return MemoryFileSystem::List(folder);
  }
  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override {
    bytes_read += out.size();
    return MemoryFileSystem::Read(path, offset, out);
  }
  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) override {
    return std::make_unique<Mapped>(Bytes(path));
  }

  int64_t stats = 0, bytes_read = 0;
  std::map<std::string, int64_t> lists;

 private:
  class Mapped : public MappedFile {
   public:
    explicit Mapped(absl::string_view bytes) : bytes_(bytes) {}
    absl::string_view bytes() const override { return bytes_; }
    bool faulted() const override { return false; }

   private:
    const absl::string_view bytes_;
  };
};

void Write(FileSystem& files, const Policy& policy, int rows) {
  InlineExecutor executor;
  const auto unfinished = VALUE_OF(BeginSample({files, executor, policy, "/s"}));
  EXPECT_OK(AppendSample(*unfinished, rows, /*shards=*/rows));
  EXPECT_OK(unfinished->Commit());
}

TEST(OpeningEachShardLooksAtAFewFiles) {
  constexpr int kShards = 200;
  CountingFiles files;
  Write(files, StandardPolicy(0), kShards);
  InlineExecutor executor;
  const auto open_tables = std::make_shared<OpenTables>(files, executor);
  std::vector<int> all(SampleSchema().size());
  std::iota(all.begin(), all.end(), 0);
  const auto table = VALUE_OF(open_tables->Open("/s", "", {all}));
  files.stats = 0;
  for (int shard = 0; shard < kShards; ++shard) {
    const RowSource rows = VALUE_OF(RowSource::OfShard(*table, open_tables, shard));
    EXPECT(VALUE_OF(ReadRows(rows, {0})).at(0) == SampleRow(shard));
  }
  EXPECT(files.stats <= 10 * kShards);

  files.Bytes(JoinPath("/s", table->metadata().contents.segments[0].path(kShards / 2))) += "more";
  int looks = 1;
  while (looks < kShards && !table->Changed(4)) ++looks;
  EXPECT(looks <= kShards / 4);
}

TEST(APartLeavesTheOthersRunsAloneUntilItJoinsThem) {
  constexpr int kParts = 40;
  CountingFiles files;
  for (int part = 0; part < kParts; ++part) Write(files, PartPolicy(1, part, kParts), 1);
  EXPECT_EQ(VALUE_OF(ReadMetadata(files, "/s"))->contents.rows, kParts);
  for (const auto& [folder, count] : files.lists)
    EXPECT(count <= (folder == "/s" ? 3 * kParts + 1 : 1));

  files.bytes_read = 0;
  EXPECT(VALUE_OF(CollectGarbage(files, "/s", 0, /*dry_run=*/false)).empty());
  EXPECT(files.bytes_read <= 2 * VALUE_OF(files.Stat("/s/snapshot.metadata")).size);
}

}  // namespace
}  // namespace tf_databuf
