// What one of our datasets tells the code that saves a pipeline's position.

#ifndef KERNELS_POSITION_ROLES_H_
#define KERNELS_POSITION_ROLES_H_

#include <cstdint>
#include <memory>

#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// A dataset whose every new iterator takes the next epoch. Thread-safe.
class CountsEpochs {
 public:
  virtual ~CountsEpochs() = default;

  virtual int64_t next_epoch() const = 0;
  virtual void set_next_epoch(int64_t epoch) const = 0;

  // While the result lives, its holder saves the counter, and the dataset makes no guess at it.
  virtual std::shared_ptr<void> KeepCounter() const = 0;
};

// A dataset that runs its input until one pass has stored all of it, and never again.
class StoresInput {
 public:
  virtual ~StoresInput() = default;

  virtual bool IsStored(tensorflow::data::IteratorContext* ctx) const = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_ROLES_H_
