#include <atomic>
#include <thread>

#include "kernels/core/read_ahead.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using namespace std::chrono_literals;

struct Numbered : ReadAhead::Item {
  int64_t number = 0;
};

// Items of one size, of which every `period`th pauses.
struct Series {
  explicit Series(int64_t bytes, int64_t period = 1 << 30)
      : ahead([made = made, bytes, period] {
          const auto item = std::make_shared<Numbered>();
          item->number = (*made)++;
          item->bytes = bytes;
          item->pauses = (item->number + 1) % period == 0;
          return item;
        }) {}

  int64_t Take(int64_t number) {
    while (true) {
      const auto item = VALUE_OF(ahead.Find(number));
      if (item != nullptr) return static_cast<const Numbered&>(*item).number;
      ahead.Wait(number, 1s);
    }
  }

  void ExpectToStopAt(int64_t count) const {
    while (*made < count) std::this_thread::yield();
    std::this_thread::sleep_for(20ms);  // One more would show by then, or else go unnoticed.
    EXPECT_EQ(made->load(), count);
  }

  const std::shared_ptr<std::atomic<int64_t>> made = std::make_shared<std::atomic<int64_t>>(0);
  ReadAhead ahead;
};

TEST(ItemsComeInOrderAndAgainUntilTheNextIsAskedFor) {
  Series series(1000, /*period=*/300);
  for (int64_t number = 0; number < 2000; ++number) {
    EXPECT_EQ(series.Take(number), number);
    EXPECT_EQ(series.Take(number), number);
  }
  EXPECT(VALUE_OF(series.ahead.Find(5)) == nullptr);
}

TEST(ItStopsAtEachOfItsLimits) {
  const std::pair<int64_t, int64_t> bytes_and_items[] = {
      {1, ReadAhead::kMaxItems}, {ReadAhead::kMaxBytes / 8, 8}, {ReadAhead::kMaxBytes * 8, 3}};
  for (const auto& [bytes, items] : bytes_and_items) {
    Series series(bytes);
    series.Take(0);
    series.ExpectToStopAt(items);
  }
}

TEST(NothingFollowsAPauseUntilItIsAskedFor) {
  Series series(1, /*period=*/2);
  series.Take(0);
  series.Take(1);
  series.ExpectToStopAt(2);
  series.Take(2);
  series.ExpectToStopAt(4);
}

TEST(NeitherAWaitNorItsEndWaitsForAnItemThatHangs) {
  static std::atomic<int> calls{0};
  static std::atomic<bool> released{false};
  auto held = std::make_shared<int>();
  const std::weak_ptr<int> maker = held;
  {
    ReadAhead ahead([held = std::move(held)] {
      for (++calls; !released;) std::this_thread::yield();
      return std::make_shared<Numbered>();
    });
    EXPECT(VALUE_OF(ahead.Find(0)) == nullptr);
    while (calls == 0) std::this_thread::yield();
    ahead.Wait(0, 1ms);
  }
  released = true;
  while (!maker.expired()) std::this_thread::yield();
  EXPECT_EQ(calls.load(), 1);
}

}  // namespace
}  // namespace tf_databuf
