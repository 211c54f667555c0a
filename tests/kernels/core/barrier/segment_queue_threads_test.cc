#include <signal.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "kernels/core/barrier/alarm.h"
#include "kernels/core/barrier/monitor.h"
#include "kernels/core/barrier/segment_queue.h"
#include "kernels/core/interruption.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using Queue = SegmentQueue<int>;

// A message is shared by a count that drops inside TensorFlow's library, where ThreadSanitizer
// cannot see it. So only codes pass from thread to thread here.
absl::Status Bare(const absl::Status& status) { return absl::Status(status.code(), ""); }

// A queue with two states, behind a monitor, as the kernels use it.
class Saver {
 public:
  struct Call {
    std::shared_ptr<Monitor::Waiter> waiter = std::make_shared<Monitor::Waiter>();
    std::future<absl::Status> outcome;
  };

  explicit Saver(int capacity) : queue_(barrier_, {{"up", "down"}, capacity}) {}

  // The sequence's one input and both of its initial states are `id`.
  Call Insert(int id, int num_segments) {
    const auto sequence = std::make_shared<const Queue::Sequence>(
        Queue::Sequence{std::to_string(id), 0, num_segments, {id}});
    Call call = NewCall();
    call.waiter->line = Monitor::kInserts;
    call.waiter->admit = [this, sequence] { return queue_.Admit(sequence->key); };
    call.waiter->attempt = [this, sequence, id] { return queue_.TryInsert(sequence, {id, id}); };
    monitor.Submit(call.waiter);
    return call;
  }

  // Not yet submitted.
  Call NewTake(int count, std::vector<Queue::Segment>& taken) {
    Call call = NewCall();
    call.waiter->attempt = [this, count, &taken] {
      return queue_.TryTake(count, true, [](int, int, int) { return absl::OkStatus(); }, taken);
    };
    return call;
  }

  Call Take(int count, std::vector<Queue::Segment>& taken) {
    Call call = NewTake(count, taken);
    monitor.Submit(call.waiter);
    return call;
  }

  // Checks the states that the segments start from, and saves the next ones.
  void Step(const std::vector<Queue::Segment>& segments) {
    for (const int state : {0, 1}) {
      const int change = state == 0 ? 1 : -1;
      std::vector<Queue::SegmentId> ids;
      std::vector<int> values;
      for (const auto& [sequence, index, number, states] : segments) {
        EXPECT_EQ(states[state], sequence->inputs[0] + change * number);
        ids.push_back({index, number});
        values.push_back(states[state] + change);
      }
      monitor.Run([&] { EXPECT_OK(queue_.Save(state, ids, values)); });
    }
  }

  void Close(bool cancel) {
    monitor.Run([&] { queue_.Close(cancel); });
  }

  Monitor monitor;

 private:
  static Call NewCall() {
    const auto promise = std::make_shared<std::promise<absl::Status>>();
    Call call;
    call.outcome = promise->get_future();
    call.waiter->finish = [promise](absl::Status outcome) { promise->set_value(Bare(outcome)); };
    return call;
  }

  Barrier<int> barrier_{2};
  Queue queue_;
};

bool Waits(const Saver::Call& call) {
  return call.outcome.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
}

TEST(ManyThreadsSeeEverySegmentOnceWithItsOwnStates) {
  Saver saver(/*capacity=*/24);
  std::atomic<int> inserted{0}, seen{0};
  std::vector<std::thread> inserters, readers;
  for (int thread = 0; thread < 32; ++thread) {
    inserters.emplace_back([&, thread] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_OK(saver.Insert(1000 * thread + 20 * i, i % 7).outcome.get());
        inserted += i % 7;
      }
    });
  }
  for (int thread = 0; thread < 100; ++thread) {
    readers.emplace_back([&, thread] {
      for (int turn = 0;; ++turn) {
        std::vector<Queue::Segment> taken;
        Saver::Call call = saver.Take(1 + thread % 8, taken);
        if (turn % 3 == 0) saver.monitor.Abort(call.waiter, absl::CancelledError(""));
        const absl::Status outcome = call.outcome.get();
        if (absl::IsOutOfRange(outcome)) return;
        EXPECT_EQ(outcome.ok(), !taken.empty());
        saver.Step(taken);
        seen += taken.size();
      }
    });
  }
  for (auto& thread : inserters) thread.join();
  saver.Close(false);
  for (auto& thread : readers) thread.join();
  EXPECT_EQ(seen.load(), inserted.load());
}

TEST(AnInsertThatWaitsOutlivesAPlainClose) {
  Saver saver(/*capacity=*/1);
  EXPECT_OK(saver.Insert(1, 1).outcome.get());
  Saver::Call waiting = saver.Insert(2, 1);
  saver.Close(false);
  EXPECT(Waits(waiting));
  EXPECT_CODE(saver.Insert(3, 1).outcome.get(), kCancelled);
  for (const int id : {1, 2}) {
    std::vector<Queue::Segment> taken;
    EXPECT_OK(saver.Take(1, taken).outcome.get());
    EXPECT_EQ(taken[0].sequence->inputs[0], id);
  }
  EXPECT_OK(waiting.outcome.get());
}

TEST(CancellingEndsEveryWaitAndDropsLateStates) {
  Saver saver(/*capacity=*/1);
  std::vector<Queue::Segment> taken, none;
  saver.Insert(1, 2);
  EXPECT_OK(saver.Take(1, taken).outcome.get());
  Saver::Call insert = saver.Insert(2, 1), take = saver.Take(1, none);
  EXPECT(Waits(insert) && Waits(take));
  saver.Close(true);
  EXPECT_CODE(insert.outcome.get(), kCancelled);
  EXPECT_CODE(take.outcome.get(), kOutOfRange);
  saver.Step(taken);
}

TEST(AnAbortedWaiterTakesNothingAndLetsTheNextGo) {
  Saver saver(/*capacity=*/0);
  std::vector<Queue::Segment> taken, none;
  saver.Insert(1, 1);
  Saver::Call early = saver.NewTake(1, none);
  saver.monitor.Abort(early.waiter, absl::CancelledError(""));
  EXPECT(!saver.monitor.Submit(early.waiter));
  EXPECT_CODE(early.outcome.get(), kCancelled);

  Saver::Call large = saver.Take(2, none), small = saver.Take(1, taken);
  EXPECT(Waits(small));
  const Alarm alarm(std::chrono::milliseconds(1),
                    [&](absl::Status reason) { saver.monitor.Abort(large.waiter, Bare(reason)); });
  EXPECT_OK(small.outcome.get());
  EXPECT_CODE(large.outcome.get(), kDeadlineExceeded);
  EXPECT(none.empty() && taken.size() == 1);
}

std::atomic<int> handled{0};

TEST(AnInterruptRingsAlarmsAndStillReachesItsHandler) {
  signal(SIGINT, [](int) { ++handled; });
  WatchInterrupts();
  WatchInterrupts();
  const auto rung = std::make_shared<std::promise<absl::Status>>();
  auto reason = rung->get_future();
  const Alarm alarm(std::nullopt, [rung](absl::Status reason) { rung->set_value(Bare(reason)); });
  raise(SIGINT);
  EXPECT_CODE(reason.get(), kCancelled);
  EXPECT_EQ(handled.load(), 1);
}

}  // namespace
}  // namespace tf_databuf
