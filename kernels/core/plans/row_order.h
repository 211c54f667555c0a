// The rows of a source: in order, shuffled, or shuffled within windows.

#ifndef KERNELS_CORE_PLANS_ROW_ORDER_H_
#define KERNELS_CORE_PLANS_ROW_ORDER_H_

#include <memory>

#include "kernels/core/plans/order.h"
#include "kernels/core/plans/ordering.h"

namespace tf_databuf {

// The row at each position depends on the seed, the epoch, the window and the size of the data
// alone. The cache that it asks for is at most four times `window_bytes`.
std::shared_ptr<const Order> RowOrder(Ordering ordering);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_PLANS_ROW_ORDER_H_
