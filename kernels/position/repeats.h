// Works out a reader's epoch from the repeat()s after it, for a checkpoint that has lost its
// counter.

#ifndef KERNELS_POSITION_REPEATS_H_
#define KERNELS_POSITION_REPEATS_H_

#include <cstdint>

#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

struct PassesBefore {
  int64_t at_least = 0;
  bool is_exact = true;
};

// How many iterators of its dataset the pipeline had made before this one. Under nested repeats,
// only a `thorough` count is exact, which takes a look at the pipeline's graph.
PassesBefore CountPassesBefore(const tensorflow::data::IteratorBase& iterator, bool thorough);

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_REPEATS_H_
