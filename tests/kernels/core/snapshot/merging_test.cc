// The number of files follows the data's size, however often a writer saves.

#include <tuple>

#include "kernels/core/snapshot/runs.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

int64_t CountDataFiles(FileSystem& files, const std::string& run) {
  int64_t count = 0;
  for (const std::string& shard : VALUE_OF(files.List(run))) {
    count += VALUE_OF(files.List(JoinPath(run, shard))).size();
  }
  return count;
}

void CommitAsMaterialize(UnfinishedSnapshot& unfinished) {
  EXPECT_OK(
      Publish(unfinished.paths().files, unfinished.paths().run_path() + kProgressNote, "", true));
  EXPECT_OK(unfinished.Commit());
}

TEST(SavesLeaveNoFilesBehindAndAnyOfThemCanBeResumed) {
  constexpr int kRows = 60;
  for (const auto& [shards, expected_rows, expected_files] :
       {std::tuple(1, -1, 1), {2, -1, 1}, {4, -1, 1}, {3, kRows, 3}, {0, -1, 3}}) {
    for (const int resumed : {0, 7, 14}) {
      MemoryFileSystem files;
      InlineExecutor executor;
      const StandardPolicy policy(shards);
      const WritingOptions options{files, executor, policy, "/s", {}, expected_rows};
      std::unique_ptr<UnfinishedSnapshot> unfinished = VALUE_OF(BeginSample(options));
      std::vector<std::string> saves;
      const auto write_slowly = [&] {
        while (unfinished->rows() < kRows) {
          EXPECT_OK(AppendSample(*unfinished, unfinished->rows() + 4));
          saves.push_back(VALUE_OF(unfinished->Save()));
        }
      };
      write_slowly();
      unfinished = VALUE_OF(UnfinishedSnapshot::Resume(options, saves[resumed]));
      write_slowly();
      CommitAsMaterialize(*unfinished);
      EXPECT_EQ(VALUE_OF(CheckSample(files, "/s")), kRows);
      EXPECT_EQ(CountDataFiles(files, unfinished->paths().run_path()), expected_files);
    }
  }
}

TEST(OnlySmallSegmentsAreCopied) {
  const Schema schema = *Schema::Create({{"x", "uint8", 1, std::vector<int64_t>{kBlockBytes}}});
  const std::string bytes(kBlockBytes, 'x');
  Batch batch(schema);
  batch.cells(0) = {bytes, {}, {kBlockBytes}};
  EXPECT_OK(batch.Seal(1));
  MemoryFileSystem files;
  InlineExecutor executor;
  const StandardPolicy policy(1);
  Metadata description;
  description.schema = schema;
  const auto unfinished = VALUE_OF(UnfinishedSnapshot::Begin(
      {files, executor, policy, "/s", {Compression::kNone}}, description));
  for (const int blocks : {3, 3, 1, 1, 1, 1, 1, 1, 3, 1}) {
    for (int i = 0; i < blocks; ++i) EXPECT_OK(unfinished->Append(batch));
    EXPECT_OK(unfinished->Save());
  }
  CommitAsMaterialize(*unfinished);
  const Contents contents = VALUE_OF(ReadMetadata(files, "/s"))->contents;
  std::vector<int64_t> rows;
  for (const Segment& segment : contents.segments) rows.push_back(segment.rows);
  EXPECT(rows == std::vector<int64_t>{3, 3, 4, 2, 3, 1});
  EXPECT_EQ(CountDataFiles(files, unfinished->paths().run_path()), 6);
}

}  // namespace
}  // namespace tf_databuf
