#include <array>
#include <functional>
#include <thread>
#include <vector>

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

  std::array<int64_t, 4> left, right;
};

Ring MakeRing() { return Ring({{sizeof(int64_t), false}, {sizeof(int64_t), false}}, kCapacity); }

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
        VALUE_OF(buffer.Export([&](int64_t) { return Buffer::Destination{records, nullptr}; }));
    for (int64_t row = 0; row < kCapacity; ++row) EXPECT_EQ(values[2 * row], values[2 * row + 1]);
    buffer.Clear();
    EXPECT_OK(buffer.Import(state, records, nullptr));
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
        int64_t ids[4];
        float weights[4];
        TDB_RETURN_IF_ERROR(buffer.Update({0, 3}, {5, 6}));
        return buffer.SampleByPriority(0.4, rows.out(), ids, weights);
      });
}

TEST(TrajectoryRowsStayWhole) {
  TrajectoryBuffer buffer(MakeRing(), 0, 4);
  Race(
      buffer, [&](const Rows& rows) { return buffer.AddStep(rows.in(), {0, 1, 0, 1}); },
      [&](Rows& rows) { return buffer.SampleWindows(2, 2, rows.out()); });
}

}  // namespace
}  // namespace tf_databuf
