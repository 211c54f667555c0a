// The part of a pipeline's position that its iterator does not hold.
//
// Each new iterator of a shuffle, a random dataset or a reader takes the next order, from a counter
// that lives in the dataset. An iterator's state has such a counter only while that stage runs:
// batch(), take() and most others forget an input that has ended.

#ifndef KERNELS_POSITION_EPOCH_COUNTERS_H_
#define KERNELS_POSITION_EPOCH_COUNTERS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorflow/core/framework/cancellation.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/function_handle_cache.h"

namespace tf_databuf {

// Reads and sets the counters, whether their stages run or not. Not thread-safe.
class EpochCounters {
 public:
  // The columns of the table that Read() gives, which has a row for each counter.
  enum Column {
    kNext,     // What a new process has to set it to.
    kAtFill,   // What it was before the pass that fills a cache or a snapshot after it.
    kIsStored  // Whether there is such a cache or snapshot.
  };
  static constexpr int kColumns = 3;

  // Those of `datasets` and of their inputs. No iterator may be running on them.
  static absl::StatusOr<std::unique_ptr<EpochCounters>> Of(
      tensorflow::data::IteratorContext* ctx,
      absl::Span<const tensorflow::data::DatasetBase* const> datasets);

  ~EpochCounters();

  // Moves no counter, and may be called while iterators run.
  absl::StatusOr<tensorflow::Tensor> Read();

  absl::Status Write(const tensorflow::Tensor& table);

  // Whether a pass can start one of the counting stages more than once.
  bool restarts() const { return restarts_; }

 private:
  class Stage;

  explicit EpochCounters(tensorflow::data::IteratorContext* ctx);

  void Find(absl::Span<const tensorflow::data::DatasetBase* const> datasets);
  absl::StatusOr<std::vector<int64_t>> OpenProbes();

  tensorflow::CancellationManager cancellation_;
  tensorflow::FunctionHandleCache functions_;
  tensorflow::data::IteratorContext ctx_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<Stage*> counters_;
  bool restarts_ = false;
};

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_EPOCH_COUNTERS_H_
