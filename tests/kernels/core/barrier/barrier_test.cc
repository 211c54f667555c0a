#include "kernels/core/barrier/barrier.h"

#include <optional>
#include <string>
#include <vector>

#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using Tuple = Barrier<int>::Tuple;

// The keys taken, joined; or "wait", or the name of the error.
std::string Take(Barrier<int>& barrier, int count, bool allow_fewer = false) {
  std::vector<Tuple> taken;
  const auto outcome =
      barrier.TryTake(count, allow_fewer, [](auto&, auto&) { return absl::OkStatus(); }, taken);
  if (!outcome) return "wait";
  if (!outcome->ok()) return absl::StatusCodeToString(outcome->code());
  std::string keys;
  for (const Tuple& tuple : taken) keys += tuple.key;
  return keys;
}

TEST(TuplesLeaveInTheOrderOfTheirFirstComponent) {
  Barrier<int> barrier(2);
  EXPECT_OK(barrier.Insert(0, {"c", "a"}, {1, 2}));
  EXPECT_OK(barrier.Insert(1, {"b"}, {3}));
  EXPECT_OK(barrier.Insert(0, {"b"}, {4}));
  EXPECT_EQ(Take(barrier, 2), "wait");
  EXPECT_OK(barrier.Insert(1, {"a", "c"}, {5, 6}));
  EXPECT_EQ(Take(barrier, 3), "cab");
}

TEST(ARefusedInsertChangesNothing) {
  Barrier<int> barrier(2);
  EXPECT_OK(barrier.Insert(0, {"a"}, {1}));
  EXPECT_CODE(barrier.Insert(0, {"b", "a"}, {2, 3}), kInvalidArgument);
  EXPECT_CODE(barrier.Insert(1, {"a", "a"}, {2, 3}), kInvalidArgument);
  EXPECT_EQ(barrier.incomplete_size(), 1);
  EXPECT_EQ(barrier.ready_size(), 0);
  EXPECT_EQ(barrier.next_index(), Barrier<int>::kFirstIndex + 1);
}

TEST(AClosedBarrierWaitsOnlyForTuplesThatCanBeCompleted) {
  Barrier<int> barrier(2);
  EXPECT_OK(barrier.Insert(0, {"a", "b", "c"}, {1, 2, 3}));
  barrier.Close(false);
  EXPECT_CODE(barrier.Insert(0, {"d"}, {4}), kCancelled);
  EXPECT_EQ(Take(barrier, 4), "OUT_OF_RANGE");
  EXPECT_EQ(Take(barrier, 4, true), "wait");
  EXPECT_OK(barrier.Insert(1, {"b"}, {5}));
  EXPECT_EQ(Take(barrier, 3), "wait");
  EXPECT_EQ(Take(barrier, 4, true), "b");
  EXPECT_OK(barrier.Insert(1, {"c"}, {6}));
  barrier.Close(true);
  EXPECT_CODE(barrier.Insert(1, {"a"}, {7}), kCancelled);
  EXPECT_EQ(Take(barrier, 1), "c");
  EXPECT_EQ(Take(barrier, 0, true), "OUT_OF_RANGE");
}

}  // namespace
}  // namespace tf_databuf
