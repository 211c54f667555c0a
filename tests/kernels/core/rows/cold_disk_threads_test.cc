// Reading from a disk that has nothing in memory, and with too little memory for the indexes.

#include <atomic>
#include <cstdlib>

#include "absl/strings/match.h"
#include "kernels/core/permutation.h"
#include "kernels/core/plans/row_order.h"
#include "kernels/core/rows/lookahead.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

// Its mappings show rubbish wherever Fetch() has not been called since the last Evict().
class ColdDisk : public MemoryFileSystem {
 public:
  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string& path) override {
    if (!is_cold) return nullptr;
    return std::make_unique<Mapped>(*this, Bytes(path));
  }

  // Spares the indexes, which a real disk would bring back when they are touched.
  void Evict() {
    for (Mapped* mapped : mapped_) mapped->Evict();
  }

  bool is_cold = false;
  std::atomic<int64_t> requests = 0, bytes_read = 0;

 private:
  class Mapped : public MappedFile {
   public:
    Mapped(ColdDisk& disk, const std::string& stored)
        : disk_(disk),
          stored_(stored),
          shown_(stored.size(), '?'),
          cached_(CeilDiv(stored.size(), kPageBytes)) {
      const std::lock_guard lock(disk_.mutex_);
      disk_.mapped_.insert(this);
    }
    ~Mapped() override {
      const std::lock_guard lock(disk_.mutex_);
      disk_.mapped_.erase(this);
    }

    absl::string_view bytes() const override { return shown_; }
    bool faulted() const override { return false; }
    bool InMemory(int64_t offset, int64_t size) const override {
      const std::lock_guard lock(disk_.mutex_);
      const auto first = cached_.begin() + offset / kPageBytes;
      const auto last = cached_.begin() + CeilDiv(offset + size, kPageBytes);
      return size == 0 || std::count(first, last, false) == 0;
    }
    void Fetch(int64_t offset, int64_t size) const override {
      const std::lock_guard lock(disk_.mutex_);
      if (index_page_ < 0) index_page_ = offset / kPageBytes;
      ++disk_.requests;
      for (int64_t page = offset / kPageBytes; page * kPageBytes < offset + size; ++page) {
        if (cached_[page]) continue;
        cached_[page] = true;
        disk_.bytes_read += stored_.copy(&shown_[page * kPageBytes], kPageBytes, page * kPageBytes);
      }
    }
    void Evict() {
      std::fill_n(cached_.begin(), index_page_, false);
      std::fill_n(shown_.begin(), index_page_ * kPageBytes, '?');
    }

   private:
    ColdDisk& disk_;
    const std::string& stored_;
    mutable std::string shown_;
    mutable std::vector<bool> cached_;
    mutable int64_t index_page_ = -1;  // The first that was fetched.
  };

  std::mutex mutex_;
  std::set<Mapped*> mapped_;
};

InlineExecutor inline_executor;

constexpr int64_t kRows = 600;
constexpr int kScale = 20;

void WriteSample(ColdDisk& disk, Compression compression, int64_t rows = kRows, int shards = 1) {
  const StandardPolicy policy(shards);
  const auto unfinished =
      VALUE_OF(BeginSample({disk, inline_executor, policy, "/s", {compression}, rows}));
  EXPECT_OK(AppendSample(*unfinished, rows, 1, 0, kScale));
  EXPECT_OK(unfinished->Commit());
  disk.is_cold = true;
}

std::unique_ptr<RowReader> OpenReader(FileSystem& disk, Executor& executor = inline_executor) {
  const std::shared_ptr<Table> table = VALUE_OF(OpenTable(disk, executor, "/s"));
  return VALUE_OF(RowReader::Open(std::make_shared<RowSource>(RowSource::Of(table))));
}

// A wrong row fails the test.
absl::Status ReadSample(RowReader& reader, const std::vector<int64_t>& rows) {
  TDB_ASSIGN_OR_RETURN(const Selection selection, reader.Select(rows));
  const std::vector<Values> values = VALUE_OF(ReadValues(selection, inline_executor));
  for (size_t i = 0; i < rows.size(); ++i) EXPECT(values[i] == SampleRow(rows[i], 0, kScale));
  return absl::OkStatus();
}

TEST(ARowOfAnyEncodingTakesAFewPages) {
  for (const Compression compression : {Compression::kAuto, Compression::kNone}) {
    ColdDisk disk;
    WriteSample(disk, compression);
    for (int64_t row = 0; row < kRows; row += 23) {
      const auto reader = OpenReader(disk);
      reader->InMemory({row}, 1);  // Reads the index.
      disk.bytes_read = BytesLoaded() = 0;
      EXPECT_OK(ReadSample(*reader, {row, row + 1}));
      const int64_t limit = (SampleSchema().num_chunks() + 12) * kPageBytes;
      EXPECT(BytesLoaded() > 0 && BytesLoaded() <= limit);
      EXPECT(disk.bytes_read <= 2 * limit);
    }
  }
}

TEST(AnEpochReadsAndChecksEachByteOnceAndTheNextAsksForNothing) {
  for (const Compression compression : {Compression::kAuto, Compression::kSnappy}) {
    ColdDisk disk;
    WriteSample(disk, compression);
    const auto reader = OpenReader(disk);
    const Permutation order(kRows, 1, 0);
    BytesLoaded() = 0;
    for (const int epoch : {0, 1}) {
      disk.requests = 0;
      for (int64_t i = 0; i < kRows; i += 2)
        EXPECT_OK(ReadSample(*reader, {order(i), order(i + 1)}));
      EXPECT_EQ(disk.requests > 0, epoch == 0);
      EXPECT_EQ(BytesLoaded().load(), disk.bytes_read.load());
    }
  }
}

TEST(DamageToAnyPageIsDataLossBeforeAnyWrongRow) {
  constexpr int64_t kFew = 40;
  for (const Compression compression : {Compression::kAuto, Compression::kNone}) {
    ColdDisk disk;
    WriteSample(disk, compression, kFew);
    const Segment segment = VALUE_OF(ReadMetadata(disk, "/s"))->contents.segments.at(0);
    std::string& bytes = disk.Bytes(JoinPath("/s", segment.path(0)));
    const Permutation order(kFew, 2, 0);
    // The small chunks lie at both ends.
    const size_t size = bytes.size() - segment.index_size;
    for (size_t at = 0; at < size; at += at < 300 || at + 2400 > size ? 61 : 2039) {
      bytes[at] ^= 1;
      const auto reader = OpenReader(disk);
      absl::Status status;
      for (int64_t i = 0; i < kFew && status.ok(); ++i) status = ReadSample(*reader, {order(i)});
      EXPECT_CODE(status, kDataLoss);
      EXPECT(absl::StrContains(status.message(), segment.path(0) + " fails its checksum"));
      bytes[at] ^= 1;
    }
  }
}

// Reads a shuffled epoch, and gives the number of steps whose rows had to wait for the disk. With
// a `stride`, it takes only every nth step.
int StepsThatWait(ColdDisk& disk, RowReader& reader, int stride = 1) {
  const Ordering ordering{"", kRows, reader.source().bytes, /*shuffle=*/true};
  const std::shared_ptr<const Plan> plan = InBatches(RowOrder(ordering), {4}, true);
  const std::unique_ptr<Plan::Epoch> model = plan->Open(0, {});
  Lookahead steps(*plan, plan->Open(0, {}), reader, nullptr);
  int waits = 0;
  BatchRows step;
  for (int64_t position = 0; position < kRows; position = plan->Advance(position, stride - 1)) {
    BatchRows expected;
    int64_t next = position;
    EXPECT_OK(model->Next(&next, &expected));
    EXPECT_OK(steps.Next(&position, &step));
    EXPECT(step.rows == expected.rows && position == next);
    const int64_t before = disk.bytes_read;
    EXPECT_OK(ReadSample(reader, step.rows));
    waits += disk.bytes_read > before;
  }
  return waits;
}

TEST(PagesComeBeforeTheirStepAlsoAfterEvictionAndAWarmEpochAsksForNone) {
  ColdDisk disk;
  WriteSample(disk, Compression::kNone);
  const auto reader = OpenReader(disk);
  // Each block is completed once, when it turns out to be in demand.
  EXPECT(StepsThatWait(disk, *reader) <= disk.bytes_read / kBlockBytes + 1);
  disk.requests = 0;
  EXPECT_EQ(StepsThatWait(disk, *reader), 0);
  EXPECT_EQ(disk.requests.load(), 0);
  // All pages count as checked, so any that is not fetched again gives a wrong row.
  disk.Evict();
  EXPECT_EQ(StepsThatWait(disk, *reader), 0);
  EXPECT(disk.requests > 0);
}

TEST(StepsThatAreDealtOutKeepTheirRows) {
  ColdDisk disk;
  WriteSample(disk, Compression::kAuto);
  StepsThatWait(disk, *OpenReader(disk), /*stride=*/3);
}

TEST(ThreadsShareIndexesThatDoNotFit) {
  ColdDisk disk;
  WriteSample(disk, Compression::kAuto, kRows, /*shards=*/40);
  setenv(kMemoryVariable, "1048576", 1);
  {
    ThreadExecutor executor;
    const std::shared_ptr<RowReader> shared = OpenReader(disk, executor);
    std::vector<std::thread> readers;
    for (int reader = 0; reader < 4; ++reader) {
      readers.emplace_back([&, order = Permutation(kRows, reader, 0)] {
        for (int64_t i = 0; i < 120; i += 3) {
          shared->Fetch({order(i + 3), order(i + 4)}, RowReader::When::kInBackground);
          shared->Prefetch({RowRange{order(i + 5), 1}});
          EXPECT_OK(ReadSample(*shared, {order(i), order(i + 1), order(i + 2)}));
        }
      });
    }
    for (std::thread& reader : readers) reader.join();
  }
  for (const char* unfit : {"1048575", "-1", "1G"}) {
    setenv(kMemoryVariable, unfit, 1);
    EXPECT_CODE(OpenTable(disk, inline_executor, "/s"), kInvalidArgument);
  }
  unsetenv(kMemoryVariable);
}

}  // namespace
}  // namespace tf_databuf
