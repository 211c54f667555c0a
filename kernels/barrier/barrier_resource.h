// The resource behind barriers and state savers, and the bases of the kernels that use it.

#ifndef KERNELS_BARRIER_BARRIER_RESOURCE_H_
#define KERNELS_BARRIER_BARRIER_RESOURCE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/barrier/empty_sequences.h"
#include "kernels/barrier/layout.h"
#include "kernels/core/barrier/barrier.h"
#include "kernels/core/barrier/monitor.h"
#include "kernels/core/barrier/segment_queue.h"
#include "kernels/core/owning_process.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_base.h"

namespace tf_databuf {

using Tuple = Barrier<tf::Tensor>::Tuple;

struct BarrierResource : tf::ResourceBase {
  // `layout` is valid.
  explicit BarrierResource(const TupleLayout& layout);

  std::string DebugString() const override { return "Barrier of " + layout.Signature(); }

  const TupleLayout layout;
  const OwningProcess owner;
  Monitor monitor;  // Guards all below.
  Barrier<tf::Tensor> tuples;
  std::optional<SegmentQueue<tf::Tensor>> segments;  // Only a state saver's; works on `tuples`.
  EmptySequences empty_sequences;
};

// The barriers that a kernel works on.
enum class Accepts { kTuples, kSegments, kBoth };

// A kernel whose first input is a barrier, and which never waits. Like a WaitingKernel, it fails in
// a forked child of the process that made the barrier.
class BarrierKernel : public tf::OpKernel {
 public:
  BarrierKernel(tf::OpKernelConstruction* ctx, Accepts accepts)
      : OpKernel(ctx), accepts_(accepts) {}

  void Compute(tf::OpKernelContext* ctx) final;

 private:
  virtual absl::Status Run(tf::OpKernelContext* ctx, BarrierResource& barrier) = 0;

  const Accepts accepts_;
};

// A kernel whose first input is a barrier, and which may wait in its monitor. The wait ends early
// when the step is cancelled, on Ctrl-C, and after its plan's timeout.
class WaitingKernel : public tf::AsyncOpKernel {
 public:
  WaitingKernel(tf::OpKernelConstruction* ctx, Accepts accepts)
      : AsyncOpKernel(ctx), accepts_(accepts) {}

  void ComputeAsync(tf::OpKernelContext* ctx, DoneCallback done) final;

 protected:
  struct Plan : Monitor::Waiter {
    // Optional. Sets the outputs after a successful attempt, outside the lock.
    std::function<absl::Status()> deliver;
    std::optional<std::chrono::milliseconds> timeout;
    // Whether a timeout or Ctrl-C counts as a success that did nothing.
    bool gives_up_quietly = false;
  };

 private:
  // Checks the inputs and fills in `plan`, but for `finish`. `ctx` and `barrier` outlive its calls.
  virtual absl::Status Prepare(tf::OpKernelContext* ctx, BarrierResource& barrier, Plan& plan) = 0;

  const Accepts accepts_;
};

absl::Status CheckScalar(const tf::Tensor& tensor, absl::string_view name);
absl::Status CheckVector(const tf::Tensor& tensor, absl::string_view name);

// The number in a scalar int64 input, which must not be negative.
absl::StatusOr<int64_t> CountIn(const tf::Tensor& tensor, absl::string_view name);

// Checks that the op's outputs from `first` on are the components of `layout`.
absl::Status CheckOutputs(tf::OpKernelContext* ctx, int first, const TupleLayout& layout);

// Sets an output to the vector of `field(item)` for all items.
template <typename T, typename Item, typename Field>
absl::Status SetVector(tf::OpKernelContext* ctx, int output, const std::vector<Item>& items,
                       Field field) {
  tf::Tensor* tensor = nullptr;
  TDB_RETURN_IF_ERROR(ctx->allocate_output(output, {static_cast<int64_t>(items.size())}, &tensor));
  T* next = tensor->flat<T>().data();
  for (const Item& item : items) *next++ = field(item);
  return absl::OkStatus();
}

}  // namespace tf_databuf

#endif  // KERNELS_BARRIER_BARRIER_RESOURCE_H_
