// A ring with a lock and a random stream: the uniform buffer, and the base of the others.

#ifndef KERNELS_CORE_BUFFER_BUFFER_H_
#define KERNELS_CORE_BUFFER_BUFFER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/ring.h"
#include "kernels/core/mutex.h"
#include "kernels/core/random.h"

namespace tf_databuf {

// What a checkpoint holds besides the rows.
struct BufferState {
  Ring::Position position;
  uint64_t seed = 0;
  uint64_t samples_drawn = 0;
  std::vector<double> marks;  // What a subclass knows of the rows, such as their priorities.
};

// Thread-safe: each call is atomic, and one that fails changes nothing, not even the random stream.
// Output columns must have room for the rows asked for.
class Buffer {
 public:
  // Where Export puts the rows.
  struct Destination {
    char* records;
    tensorflow::tstring* strings;
  };

  // Is told the number of rows while the buffer is locked, and provides the memory for them.
  template <typename T>
  using Allocator = absl::FunctionRef<absl::StatusOr<T>(int64_t rows)>;

  Buffer(Ring ring, uint64_t seed)
      : ring_(std::move(ring)),
        record_bytes_(ring_.record_bytes()),
        strings_per_row_(ring_.strings_per_row()),
        seed_(seed) {}
  virtual ~Buffer() = default;

  int64_t record_bytes() const { return record_bytes_; }
  int64_t strings_per_row() const { return strings_per_row_; }
  int64_t size() const;

  virtual absl::Status Add(InputColumns columns, int64_t rows);
  void Clear();

  absl::Status Read(absl::Span<const int64_t> indices, OutputColumns columns) const;
  absl::Status ReadAll(Allocator<std::vector<void*>> allocate) const;

  // Uniformly, with replacement.
  absl::Status Sample(int64_t rows, OutputColumns columns);

  absl::StatusOr<BufferState> Export(Allocator<Destination> allocate) const;

  // `records` and `strings` hold `state.position.size` rows; all else is checked.
  absl::Status Import(const BufferState& state, const char* records,
                      const tensorflow::tstring* strings);

 protected:
  absl::Status CheckNotEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The random stream of the next sample, which ends with FinishSample.
  uint64_t SampleKey() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return Derive(seed_, samples_drawn_);
  }
  void FinishSample(absl::Span<const int64_t> indices, OutputColumns columns)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  Ring ring_ ABSL_GUARDED_BY(mutex_);

 private:
  virtual void ClearMarks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  virtual std::vector<double> ExportMarks() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return {};
  }
  virtual bool AreValidMarks(absl::Span<const double> marks, int64_t rows) const {
    return marks.empty();
  }
  // Follows ClearMarks. The ring holds the newest of the rows that `marks` describes.
  virtual void ImportMarks(absl::Span<const double> marks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}

  const int64_t record_bytes_;
  const int64_t strings_per_row_;
  uint64_t seed_ ABSL_GUARDED_BY(mutex_);
  uint64_t samples_drawn_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_BUFFER_H_
