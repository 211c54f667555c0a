// The rows of a batch, each of which walks through one sequence after another.

#ifndef KERNELS_BARRIER_LANES_H_
#define KERNELS_BARRIER_LANES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/barrier/rows.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/types.h"

namespace tf_databuf {

// A sequence's scalars belong to it as a whole, and its other components have time first.
// Not thread-safe.
class Lanes {
 public:
  struct Lane {
    std::vector<tf::Tensor> components;
    int64_t length = 0;
    int64_t position = 0;

    bool busy() const { return position < length; }
  };

  Lanes(tf::DataTypeVector dtypes, int64_t batch_size, int64_t num_unroll);

  int64_t size() const { return lanes_.size(); }
  const Lane& operator[](int64_t row) const { return lanes_[row]; }
  bool any_busy() const { return model_ != nullptr; }

  // Puts a sequence in a free row, which stays free if no steps are left from `position` on.
  absl::Status Fill(int64_t row, std::vector<tf::Tensor> components, int64_t position);

  // The next segment of every row; then the rows whose sequence starts with it, those whose
  // sequence ends with it, and the steps that are no padding. Some row must be busy.
  absl::StatusOr<std::vector<tf::Tensor>> Advance();

  void Clear();

 private:
  const tf::DataTypeVector dtypes_;
  const int64_t num_unroll_;
  std::vector<Lane> lanes_;
  const Lane* model_ = nullptr;  // Any busy lane. All have the same shapes but for time.
};

}  // namespace tf_databuf

#endif  // KERNELS_BARRIER_LANES_H_
