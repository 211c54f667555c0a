// Hands out the segments of sequences, each with the states that its predecessor ended with.

#ifndef KERNELS_CORE_BARRIER_SEGMENT_QUEUE_H_
#define KERNELS_CORE_BARRIER_SEGMENT_QUEUE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/core/barrier/barrier.h"
#include "kernels/core/status.h"

namespace tf_databuf {

struct SegmentQueueOptions {
  std::vector<std::string> state_names;
  int64_t capacity = 0;  // The most sequences in flight; 0 for no limit.
  // For a single reader who also inserts. Nothing waits, and each batch has to be saved in full,
  // its last segments included, before the next is taken.
  bool lockstep = false;
};

// Each sequence in flight has one tuple in a barrier: the states of its next segment. Taking a
// segment leaves an empty tuple in the same place of the order, and saving the states fills it.
// The sequence itself is stored once, and shared by its segments.
//
// Never waits and is not thread-safe: a Monitor adds both. A call that fails changes nothing.
template <typename Value>
class SegmentQueue {
 public:
  struct Sequence {
    std::string key;
    int32_t length;
    int32_t num_segments;
    std::vector<Value> inputs;
  };

  struct Segment {
    std::shared_ptr<const Sequence> sequence;
    int64_t index;  // Of the sequence, in order of insertion.
    int32_t number;
    std::vector<Value> states;
  };

  struct SegmentId {
    int64_t index;
    int32_t number;
  };

  // Says whether two values of one input or state can be in one batch. The states are numbered
  // after the inputs.
  using Fits = absl::FunctionRef<absl::Status(int component, const Value&, const Value&)>;

  // `barrier` has one component for each state, outlives the queue, and is changed only by it.
  SegmentQueue(Barrier<Value>& barrier, SegmentQueueOptions options)
      : barrier_(barrier), options_(std::move(options)) {}

  absl::Status CheckBatchSize(int64_t batch_size) const {
    if (options_.capacity == 0 || batch_size <= options_.capacity) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("capacity needs to be >= batch_size, but is ",
                                                   options_.capacity, " against ", batch_size,
                                                   "."));
  }

  // Whether an insert may start to wait. One that has started goes on after a plain Close.
  absl::Status Admit(const std::string& key) const {
    return barrier_.phase() == Phase::kOpen ? CheckNew(key) : Closed();
  }

  // Gives nullopt while the queue is full.
  std::optional<absl::Status> TryInsert(const std::shared_ptr<const Sequence>& sequence,
                                        const std::vector<Value>& initial_states) {
    if (barrier_.phase() == Phase::kCancelled) return Closed();
    if (options_.capacity > 0 && size() >= options_.capacity) return std::nullopt;
    TDB_RETURN_IF_ERROR(CheckNew(sequence->key));
    const int64_t index = barrier_.NewIndex();
    if (sequence->num_segments > 0) Place({sequence, index, 0, initial_states});
    return absl::OkStatus();
  }

  // Takes the next segments of the earliest sequences that are ready, as Barrier::TryTake does.
  std::optional<absl::Status> TryTake(int64_t count, bool allow_fewer, Fits fits,
                                      std::vector<Segment>& taken) {
    TDB_RETURN_IF_ERROR(CheckBatchSize(count));
    if (options_.lockstep) {
      TDB_RETURN_IF_ERROR(CheckAllSaved());
      if (size() == 0 || (size() < count && !allow_fewer)) {
        return absl::OutOfRangeError("End of sequence");
      }
      count = std::min(count, size());
    }
    std::vector<Tuple> tuples;
    const auto outcome = barrier_.TryTake(
        count, allow_fewer, [&](auto& a, auto& b) { return CheckFit(a, b, fits); }, tuples);
    taken.reserve(tuples.size());
    for (Tuple& tuple : tuples) taken.push_back(Advance(std::move(tuple)));
    return outcome;
  }

  // Stores the value of `state` that each segment ended with. A value is dropped if its sequence
  // is no longer in flight.
  absl::Status Save(int state, const std::vector<SegmentId>& segments, std::vector<Value> values) {
    std::vector<std::string> keys;
    std::vector<Value> kept;
    std::vector<int64_t> ending;
    keys.reserve(segments.size());
    kept.reserve(segments.size());
    for (size_t i = 0; i < segments.size(); ++i) {
      const auto it = flights_.find(segments[i].index);
      if (it == flights_.end()) continue;
      const auto& [sequence, next, last_states] = it->second;
      const Tuple* tuple = barrier_.FindIncomplete(sequence->key);
      if (tuple == nullptr || tuple->values[state] || segments[i].number != next - 1) {
        return absl::InvalidArgumentError(absl::StrCat(
            "The state \"", options_.state_names[state], "\" of segment ", segments[i].number,
            " of ", Quoted(sequence->key), " was saved already, or before a restore."));
      }
      keys.push_back(sequence->key);
      kept.push_back(std::move(values[i]));
      if (next == sequence->num_segments) ending.push_back(segments[i].index);
    }
    if (keys.empty()) return absl::OkStatus();  // A cancelled barrier would refuse even that.
    TDB_RETURN_IF_ERROR(barrier_.Insert(state, keys, std::move(kept)));
    for (int64_t index : ending) {
      if (barrier_.RemoveReady(index)) Retire(index);
    }
    return absl::OkStatus();
  }

  // Cancelling drops every sequence.
  void Close(bool cancel) {
    barrier_.Close(cancel);
    if (cancel) Reset(barrier_.next_index(), Phase::kCancelled);
  }

  // The segment that each sequence resumes with, the earliest first. A segment whose states are
  // still to be saved is repeated: nobody would save them after a restore.
  std::vector<Segment> Segments() const {
    std::vector<Segment> segments;
    for (Tuple& tuple : barrier_.Tuples()) {
      const Flight& flight = flights_.at(tuple.index);
      segments.push_back(
          tuple.complete()
              ? Segment{flight.sequence, tuple.index, flight.next, StatesOf(tuple)}
              : Segment{flight.sequence, tuple.index, flight.next - 1, flight.last_states});
    }
    return segments;
  }

  // Drops every sequence.
  void Reset(int64_t next_index, Phase phase) {
    barrier_.Reset(next_index, phase);
    flights_.clear();
    keys_.clear();
  }

  // Puts a sequence in flight, ready at `segment`. Its key and its index must be new.
  void Place(Segment segment) {
    keys_.insert(segment.sequence->key);
    barrier_.Place(
        {segment.sequence->key, segment.index, 0, {segment.states.begin(), segment.states.end()}});
    flights_[segment.index] = {std::move(segment.sequence), segment.number, {}};
  }

 private:
  using Tuple = typename Barrier<Value>::Tuple;

  struct Flight {
    std::shared_ptr<const Sequence> sequence;
    int32_t next;                    // The segment that the sequence's tuple stands for.
    std::vector<Value> last_states;  // What the segment before it started from.
  };

  static absl::Status Closed() {
    return absl::CancelledError("The state saver is closed, and takes no more sequences.");
  }

  static std::vector<Value> StatesOf(Tuple& tuple) {
    std::vector<Value> states;
    states.reserve(tuple.values.size());
    for (auto& value : tuple.values) states.push_back(*std::move(value));
    return states;
  }

  int64_t size() const { return flights_.size(); }

  absl::Status CheckNew(const std::string& key) const {
    if (keys_.count(key) == 0) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "The key ", Quoted(key), " is already in flight. Give each sequence a key of its own."));
  }

  absl::Status CheckAllSaved() const {
    if (barrier_.incomplete_size() == 0) return absl::OkStatus();
    std::string unsaved;
    for (const Tuple& tuple : barrier_.Tuples()) {
      for (size_t i = 0; i < tuple.values.size(); ++i) {
        if (tuple.values[i]) continue;
        absl::StrAppend(&unsaved, unsaved.empty() ? "\"" : ", \"", options_.state_names[i], "\"");
      }
      if (!unsaved.empty()) break;
    }
    return absl::FailedPreconditionError(
        absl::StrCat("The previous batch has not saved the state ", unsaved,
                     ". Call its save_state for every state before asking for the next batch."));
  }

  absl::Status CheckFit(const Tuple& first, const Tuple& other, Fits fits) const {
    const auto& first_inputs = flights_.at(first.index).sequence->inputs;
    const auto& other_inputs = flights_.at(other.index).sequence->inputs;
    int component = 0;
    for (size_t i = 0; i < first_inputs.size(); ++i) {
      TDB_RETURN_IF_ERROR(fits(component++, first_inputs[i], other_inputs[i]));
    }
    for (size_t i = 0; i < first.values.size(); ++i) {
      TDB_RETURN_IF_ERROR(fits(component++, *first.values[i], *other.values[i]));
    }
    return absl::OkStatus();
  }

  Segment Advance(Tuple tuple) {
    Flight& flight = flights_.at(tuple.index);
    Segment segment{flight.sequence, tuple.index, flight.next++, StatesOf(tuple)};
    const bool awaits_states = options_.lockstep && !segment.states.empty();
    if (flight.next < flight.sequence->num_segments || awaits_states) {
      flight.last_states = segment.states;
      barrier_.Place(barrier_.EmptyTuple(std::move(tuple.key), tuple.index));
    } else {
      Retire(tuple.index);
    }
    return segment;
  }

  void Retire(int64_t index) { keys_.erase(flights_.extract(index).mapped().sequence->key); }

  Barrier<Value>& barrier_;
  const SegmentQueueOptions options_;
  std::unordered_map<int64_t, Flight> flights_;  // By index.
  std::unordered_set<std::string> keys_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BARRIER_SEGMENT_QUEUE_H_
