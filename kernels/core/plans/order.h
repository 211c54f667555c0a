// The plans whose epochs are lists of items, which any batch size can cut up.

#ifndef KERNELS_CORE_PLANS_ORDER_H_
#define KERNELS_CORE_PLANS_ORDER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "kernels/core/plans/batching.h"
#include "kernels/core/plans/plan.h"

namespace tf_databuf {

// The item at each position does not depend on who takes it. Immutable, and so thread-safe.
class Order {
 public:
  // Not thread-safe. Its order must outlive it.
  class Epoch {
   public:
    virtual ~Epoch() = default;

    // Appends the items at these positions, which are below size(), to `step`. They are
    // consecutive unless the order is shared in turns.
    virtual absl::Status Take(Positions positions, BatchRows* step) = 0;

    // Names in `step` the rows that this worker needs soon after `position`.
    virtual void LookAhead(int64_t position, BatchRows* step) {}
  };

  virtual ~Order() = default;

  // `batching` tells who is going to take which positions.
  virtual std::unique_ptr<Epoch> Open(int64_t epoch, const Batching& batching,
                                      ReadLengths lengths) const = 0;

  // The items in each epoch.
  virtual int64_t size() const = 0;

  // Whether workers do best to take turns within a step.
  virtual bool is_shared_in_turns() const { return false; }

  // These three are as in Plan.
  virtual const std::string& Describe(int64_t position) const = 0;
  virtual std::string Remedy(int64_t position) const { return ""; }
  virtual int64_t CacheBytes(const Batching& batching) const = 0;
};

// `batching` must be valid. `is_batched` is false where elements are single items.
std::shared_ptr<const Plan> InBatches(std::shared_ptr<const Order> order, const Batching& batching,
                                      bool is_batched);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_ORDER_H_
