// A ring with a lock and a random stream: the uniform buffer, and the base of the others.

#ifndef KERNELS_CORE_BUFFER_BUFFER_H_
#define KERNELS_CORE_BUFFER_BUFFER_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/rate_limit.h"
#include "kernels/core/buffer/ring.h"
#include "kernels/core/buffer/state.h"
#include "kernels/core/mutex.h"
#include "kernels/core/random.h"

namespace tf_databuf {

// Thread-safe: each call is atomic, and one that fails changes nothing, not even the random stream.
// Output columns must have room for the rows asked for.
class Buffer {
 public:
  // Is told the number of rows while the buffer is locked, and provides the memory for them.
  template <typename T>
  using Allocator = absl::FunctionRef<absl::StatusOr<T>(int64_t rows)>;

  // The two sides of a rate limit.
  struct Balance {
    int64_t size;
    double credit;
  };

  struct Frozen {
    BufferState state;
    std::shared_ptr<Moment> rows;
    // A row's id names the same values in all moments with the same number of imports.
    int64_t imports;
  };

  // The buffer keeps the accounts of `limit`. A Gate holds calls back by them.
  Buffer(Ring ring, uint64_t seed, RateLimit limit = {})
      : ring_(std::move(ring)),
        record_bytes_(ring_.slots().record_bytes()),
        strings_per_row_(ring_.slots().strings_per_row()),
        limit_(limit),
        seed_(seed) {}
  virtual ~Buffer() = default;

  int64_t record_bytes() const { return record_bytes_; }
  int64_t strings_per_row() const { return strings_per_row_; }
  const RateLimit& limit() const { return limit_; }
  Balance balance() const;
  int64_t size() const { return balance().size; }

  virtual absl::Status Add(InputColumns columns, int64_t rows);
  // See Priorities::Update. Fails in a buffer without priorities.
  virtual absl::Status Update(absl::Span<const int64_t> ids, absl::Span<const double> priorities);
  void Clear();

  absl::Status Read(absl::Span<const int64_t> indices, OutputColumns columns) const;
  absl::Status ReadAll(Allocator<std::vector<void*>> allocate) const;

  // Uniformly, with replacement.
  absl::Status Sample(int64_t rows, OutputColumns columns);

  // Saving and restoring at one go, with all rows by index. `from` holds `rows` rows.
  absl::StatusOr<BufferState> Export(Allocator<OutputRecords> allocate) const;
  absl::Status Import(const BufferState& state, InputRecords from, int64_t rows);

  // Saving piece by piece, while other calls go on. `to` has room for `runs`, which the moment had.
  Frozen Freeze();
  absl::Status ReadFrozen(Moment& moment, absl::Span<const RowRun> runs, OutputRecords to) const;

  // Restoring piece by piece: the caller fills in the blank ring for a state, which may be
  // anything, and has the buffer adopt both. That gives the number of imports.
  absl::StatusOr<Ring> BlankFor(const BufferState& state) const;
  int64_t Adopt(const BufferState& state, Ring ring);

 protected:
  absl::Status CheckNotEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // To a ring of one lane, and to any.
  absl::Status Append(InputColumns columns, int64_t rows) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AppendTo(absl::Span<const int64_t> lanes, InputColumns columns)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The random stream of the next draw, which ends with FinishDraw.
  uint64_t DrawKey() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return Derive(seed_, draws_); }
  void FinishDraw(int64_t samples) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Gather(absl::Span<const RingRow> rows, OutputColumns columns) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const RingLanes& lanes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ring_.lanes(); }
  const Slots& slots() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ring_.slots(); }

  mutable Mutex mutex_;

 private:
  // The metadata is what a subclass keeps beside the rows: priorities and episode ends.
  virtual void ClearMetadata() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  virtual void ExportMetadata(BufferState& state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  virtual bool HasValidMetadata(const BufferState& state) const {
    return state.priorities.empty() && state.ends.empty();
  }
  // Follows ClearMetadata. The ring holds the newest of the state's rows.
  virtual void ImportMetadata(const BufferState& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}

  BufferState State() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Ring ring_ ABSL_GUARDED_BY(mutex_);
  const int64_t record_bytes_;
  const int64_t strings_per_row_;
  const RateLimit limit_;
  uint64_t seed_ ABSL_GUARDED_BY(mutex_);
  uint64_t draws_ ABSL_GUARDED_BY(mutex_) = 0;
  double credit_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t imports_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_BUFFER_H_
