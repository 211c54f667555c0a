// The items of several orders in exact shares, each order going through its own epochs.

#ifndef KERNELS_CORE_PLANS_MIXTURE_H_
#define KERNELS_CORE_PLANS_MIXTURE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/plans/order.h"
#include "kernels/core/plans/shares.h"

namespace tf_databuf {

struct MixedSource {
  std::string name;
  std::shared_ptr<const Order> order;
  int64_t first_row = 0;  // Of its rows among those of all.
};

struct Schedule {
  std::vector<Shares::Stage> stages;
  std::vector<std::string> texts;  // By stage, its weights as a user would write them.
};

// An epoch of the mixture has `size` items, and shuffles the sources anew. They have to come in
// the order of their names, so that adding one leaves the items before its first stage as they are.
// `manner` tells their shuffle and their seed, for messages.
absl::StatusOr<std::shared_ptr<const Order>> MixtureOrder(std::vector<MixedSource> sources,
                                                          Schedule schedule, int64_t size,
                                                          const std::string& manner);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_MIXTURE_H_
