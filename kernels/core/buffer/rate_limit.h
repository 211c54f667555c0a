// Keeps the samples drawn in proportion to the rows added.

#ifndef KERNELS_CORE_BUFFER_RATE_LIMIT_H_
#define KERNELS_CORE_BUFFER_RATE_LIMIT_H_

#include <algorithm>
#include <cstdint>

namespace tf_databuf {

// Each row past `min_size` earns `samples_per_insert` of credit, and each sample costs one. A call
// is admitted by the credit before it, whatever its size, so one side can always go on.
struct RateLimit {
  int64_t min_size = 0;
  double samples_per_insert = 0;  // Zero for any number.
  double tolerance = 0;

  bool limits() const { return min_size > 0 || samples_per_insert > 0; }

  bool AdmitsAdd(int64_t size, double credit) const {
    return size < min_size || samples_per_insert == 0 || credit <= tolerance;
  }
  bool AdmitsDraw(int64_t size, double credit) const {
    return size >= min_size && (samples_per_insert == 0 || credit >= -tolerance);
  }

  // What adding `rows` to `size` rows earns.
  double Earned(int64_t size, int64_t rows) const {
    return samples_per_insert * std::clamp<int64_t>(size + rows - min_size, 0, rows);
  }
  double Cost(int64_t samples) const { return samples_per_insert > 0 ? samples : 0; }
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_RATE_LIMIT_H_
