// Rows that use every stream and encoding, and the means to write them and read them back.

#ifndef TESTS_KERNELS_CORE_SNAPSHOT_SAMPLE_ROWS_H_
#define TESTS_KERNELS_CORE_SNAPSHOT_SAMPLE_ROWS_H_

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/rows/row_reader.h"
#include "kernels/core/snapshot/unfinished_snapshot.h"

namespace tf_databuf {

// One column of one row, with its bytes or its strings in `parts`.
struct Value {
  std::vector<int64_t> shape;
  std::vector<std::string> parts;

  bool operator==(const Value& other) const { return shape == other.shape && parts == other.parts; }
};
using Values = std::vector<Value>;

// A scalar, a sequence, a compressible array, strings, something of any rank, and a string
// that repeats.
const Schema& SampleSchema();

// A pure function of its arguments. `scale` stretches the sizes.
Values SampleRow(int64_t row, uint64_t seed = 0, int scale = 1);

// Calls `use` with these rows as one batch. Their last column must have one rank.
absl::Status WithBatch(absl::Span<const Values> rows,
                       const std::function<absl::Status(const Batch&)>& use);

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> BeginSample(const WritingOptions& options);

// Appends sample rows up to `end`, with their number modulo `shards` as their shard.
absl::Status AppendSample(UnfinishedSnapshot& unfinished, int64_t end, int shards = 3,
                          uint64_t seed = 0, int scale = 1);

absl::StatusOr<std::vector<Values>> ReadValues(const Selection& selection, Executor& executor);

// All rows of a block that has this schema.
absl::StatusOr<std::vector<Values>> ReadBlock(const Schema& schema, const LoadedBlock& block);

absl::StatusOr<std::vector<Values>> ReadRows(RowSource source, absl::Span<const int64_t> rows);

// NotFound if the snapshot is not finished.
absl::StatusOr<std::shared_ptr<Table>> OpenTable(FileSystem& files, Executor& executor,
                                                 const std::string& folder,
                                                 const TableOptions& options = {});

// Internal if a row is wrong, and otherwise the first error of reading, or the number of rows.
absl::StatusOr<int64_t> CheckSample(FileSystem& files, const std::string& folder, uint64_t seed = 0,
                                    int scale = 1);

// Runs each task at once, so that the order of file calls is always the same.
class InlineExecutor : public Executor {
 public:
  int num_threads() const override { return 1; }
  void Schedule(std::function<void()> task) override { task(); }
};

// Gives each task a thread, and joins them at its end.
class ThreadExecutor : public Executor {
 public:
  ~ThreadExecutor() override;
  int num_threads() const override { return 4; }
  void Schedule(std::function<void()> task) override;

 private:
  std::mutex mutex_;
  std::vector<std::thread> threads_;
};

}  // namespace tf_databuf

#endif  // TESTS_KERNELS_CORE_SNAPSHOT_SAMPLE_ROWS_H_
