#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "kernels/core/buffer/gate.h"
#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

constexpr int64_t kCapacity = 12;

// Four rows of two columns, which are equal in a whole row.
struct Rows {
  explicit Rows(int64_t value = 0) : left{value, value, value, value}, right(left) {}
  std::vector<const void*> in() const { return {left.data(), right.data()}; }
  std::vector<void*> out() { return {left.data(), right.data()}; }
  Drawn drawn(size_t count) { return {0.4, {ids, count}, {weights, count}}; }

  std::array<int64_t, 4> left, right;
  int64_t ids[4];
  float weights[4];
};

Ring MakeRing(int64_t lanes = 1, int64_t capacity = kCapacity) {
  const ColumnWidth width{1, false, sizeof(int64_t)};
  return Ring({width, width}, capacity / lanes, lanes);
}

// Runs `add`, `sample` and a thread that saves, clears and restores, all at once.
void Race(Buffer& buffer, std::function<absl::Status(const Rows&)> add,
          std::function<absl::Status(Rows&)> sample) {
  const auto use = [&](int64_t first) {
    for (int64_t i = 0; i < 2000; ++i) {
      Rows rows(first + i);
      EXPECT_OK(add(rows));
      const absl::Status status = sample(rows);
      EXPECT(status.ok() || absl::IsFailedPrecondition(status));
      EXPECT(rows.left == rows.right);
    }
  };
  std::thread one(use, 0), two(use, 10000);
  for (int i = 0; i < 500; ++i) {
    std::array<int64_t, 2 * kCapacity> values = {};
    char* records = reinterpret_cast<char*>(values.data());
    const BufferState state =
        VALUE_OF(buffer.Export([&](int64_t) { return OutputRecords{records, nullptr}; }));
    for (int64_t row = 0; row < kCapacity; ++row) EXPECT_EQ(values[2 * row], values[2 * row + 1]);
    if (i % 2 == 0) buffer.Clear();
    EXPECT_OK(buffer.Import(state, {records, nullptr}, state.rows()));
  }
  one.join();
  two.join();
}

TEST(UniformRowsStayWhole) {
  Buffer buffer(MakeRing(), 0);
  Race(
      buffer, [&](const Rows& rows) { return buffer.Add(rows.in(), 4); },
      [&](Rows& rows) { return buffer.Sample(4, rows.out()); });
}

TEST(PrioritizedRowsStayWhole) {
  PrioritizedBuffer buffer(MakeRing(), 0, 0.6);
  EXPECT_OK(buffer.Add(Rows().in(), 4));
  Race(
      buffer, [&](const Rows& rows) { return buffer.AddWithPriorities(rows.in(), {1, 2, 3, 4}); },
      [&](Rows& rows) {
        TDB_RETURN_IF_ERROR(buffer.Update({0, 3}, {5, 6}));
        return buffer.SampleByPriority(rows.out(), rows.drawn(4));
      });
}

TEST(WindowsStayWhole) {
  TrajectoryBuffer buffer(MakeRing(4), 0);
  Race(
      buffer, [&](const Rows& rows) { return buffer.AddSteps(rows.in(), {{0, 1, 0, 1}}); },
      [&](Rows& rows) {
        bool mask[4];
        return buffer.SampleWindows({2, WindowForm::kAtEnd}, rows.out(), mask, rows.drawn(2));
      });
}

TEST(PrioritizedTransitionsStayWhole) {
  TrajectoryBuffer buffer(MakeRing(3), 0, 0.6);
  const StepMetadata metadata{{0, 0, 1, 0}, std::nullopt, std::vector<int64_t>{0, 2, 2, 0}};
  const Discounting discounting{0.9, 0, [](const char* value) -> double { return *value; }};
  EXPECT_OK(buffer.AddSteps(Rows().in(), metadata));
  Race(
      buffer, [&](const Rows& rows) { return buffer.AddSteps(rows.in(), metadata); },
      [&](Rows& rows) {
        Rows next;
        float rewards[2], discounts[2];
        TDB_RETURN_IF_ERROR(buffer.Update({0, 2}, {5, 6}));
        if (rows.left[0] % 9 == 0) TDB_RETURN_IF_ERROR(buffer.EndEpisodes(std::nullopt));
        const absl::Status status = buffer.SampleTransitions(
            {1 + rows.left[0] % 6, {2, 2}}, discounting,
            {rows.out(), next.out(), rewards, discounts, false}, rows.drawn(2));
        EXPECT(next.left == next.right);
        return status;
      });
}

TEST(AMomentKeepsItsRowsWhileTheRingGoesRound) {
  constexpr int64_t kRows = 40'000;  // More than one lock's worth.
  Buffer buffer(MakeRing(1, kRows), 0);
  std::atomic<bool> done = false;
  int64_t added = 0;
  const auto add = [&] { EXPECT_OK(buffer.Add(Rows(added++).in(), 4)); };
  while (buffer.size() < kRows) add();
  std::thread writer([&] {
    while (!done) add();
  });
  std::vector<int64_t> values(2 * kRows);
  for (int i = 0; i < 6; ++i) {
    const Buffer::Frozen frozen = buffer.Freeze();
    const RingLane lane = frozen.state.lanes[0];
    while (buffer.Freeze().state.lanes[0].next < lane.next + i * kRows / 16) {
      std::this_thread::yield();
    }
    EXPECT_OK(buffer.ReadFrozen(*frozen.rows, {{0, lane.oldest(), lane.next}},
                                {reinterpret_cast<char*>(values.data()), nullptr}));
    for (int64_t k = 0; k < 2 * kRows; ++k) EXPECT_EQ(values[k], (lane.oldest() + k / 2) / 4);
  }
  done = true;
  writer.join();
}

// Only the code changes threads: the sanitizer cannot see Abseil count a message's references.
absl::Status Pass(Gate& gate, Gate::Side side, int milliseconds,
                  std::function<absl::Status()> work) {
  const auto outcome = std::make_shared<std::promise<absl::StatusCode>>();
  const auto passage = std::make_shared<Gate::Passage>();
  passage->work = std::move(work);
  passage->finish = [outcome](absl::Status status) { outcome->set_value(status.code()); };
  gate.Enter(side, std::chrono::milliseconds(milliseconds), passage);
  return {outcome->get_future().get(), ""};
}

TEST(AGateKeepsTheRatioAndEndsItsWaits) {
  constexpr int kPatient = 300'000;
  Buffer buffer(MakeRing(), 0, {/*min_size=*/4, /*samples_per_insert=*/2, /*tolerance=*/0});
  Gate gate(buffer);
  int64_t added = 0, drawn = 0;  // The gate guards them.
  const auto add = [&] {
    EXPECT(2 * (added - 4) <= drawn);
    added += 4;
    return buffer.Add(Rows().in(), 4);
  };
  const auto draw = [&] {
    EXPECT(drawn <= 2 * (added - 4));
    drawn += 4;
    return buffer.Sample(4, Rows().out());
  };
  EXPECT_CODE(Pass(gate, Gate::kDraw, 1, draw), kDeadlineExceeded);

  const auto act = [&] {
    absl::Status status;
    while (status.ok()) status = Pass(gate, Gate::kAdd, kPatient, add);
    EXPECT_CODE(status, kCancelled);
  };
  const auto learn = [&] {
    for (int i = 0; i < 500; ++i) EXPECT_OK(Pass(gate, Gate::kDraw, kPatient, draw));
  };
  std::thread one(act), two(act), learner(learn);
  learn();
  learner.join();
  gate.CancelWaits(true);
  one.join();
  two.join();
  EXPECT_EQ(added, 4 + drawn / 2 + 4);
}

}  // namespace
}  // namespace tf_databuf
