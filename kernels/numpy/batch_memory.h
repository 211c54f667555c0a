// Where the batches lie that NumPy gets.

#ifndef KERNELS_NUMPY_BATCH_MEMORY_H_
#define KERNELS_NUMPY_BATCH_MEMORY_H_

#include "tensorflow/core/framework/allocator.h"

namespace tf_databuf {

// Plain host memory, aligned as JAX needs it. Thread-safe, and without a lock that a fork could
// leave taken.
tensorflow::Allocator* BatchAllocator();

}  // namespace tf_databuf

#endif  // KERNELS_NUMPY_BATCH_MEMORY_H_
