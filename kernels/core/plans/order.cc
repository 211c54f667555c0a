#include "kernels/core/plans/order.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tf_databuf {
namespace {

class Batches : public Plan {
 public:
  Batches(std::shared_ptr<const Order> order, const Batching& batching, bool is_batched)
      : order_(std::move(order)), batching_(batching), is_batched_(is_batched) {}

  std::unique_ptr<Epoch> Open(int64_t epoch, ReadLengths lengths) const override {
    return std::make_unique<Steps>(*this, order_->Open(epoch, batching_, std::move(lengths)));
  }

  int64_t StepsFrom(int64_t position) const override {
    return batching_.StepsIn(std::max<int64_t>(order_->size() - position, 0));
  }
  int64_t Advance(int64_t position, int64_t steps) const override {
    return std::min(position + steps * batching_.step_size(), order_->size());
  }
  const std::string& Describe(int64_t position) const override {
    return order_->Describe(position);
  }
  std::string Remedy(int64_t position) const override { return order_->Remedy(position); }
  std::string grouping() const override {
    return absl::StrCat("batch_size=", is_batched_ ? batching_.batch_size : 0,
                        " and num_shards=", batching_.num_shards);
  }
  int64_t CacheBytes() const override { return order_->CacheBytes(batching_); }

 private:
  class Steps : public Epoch {
   public:
    Steps(const Batches& plan, std::unique_ptr<Order::Epoch> items)
        : plan_(plan), items_(std::move(items)) {}

    absl::Status Next(int64_t* position, BatchRows* step) override {
      const int64_t first = *position, end = plan_.order_->size();
      *position = plan_.Advance(first, 1);
      items_->LookAhead(first, step);
      return items_->Take(plan_.batching_.ShareAt(first, end, plan_.order_->is_shared_in_turns()),
                          step);
    }

   private:
    const Batches& plan_;
    const std::unique_ptr<Order::Epoch> items_;
  };

  const std::shared_ptr<const Order> order_;
  const Batching batching_;
  const bool is_batched_;
};

}  // namespace

std::shared_ptr<const Plan> InBatches(std::shared_ptr<const Order> order, const Batching& batching,
                                      bool is_batched) {
  return std::make_shared<Batches>(std::move(order), batching, is_batched);
}

}  // namespace tf_databuf
