// A buffer as a TensorFlow resource: it checks tensors against the data spec and allocates them.

#ifndef KERNELS_BUFFER_BUFFER_RESOURCE_H_
#define KERNELS_BUFFER_BUFFER_RESOURCE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/buffer/buffer.h"
#include "kernels/core/owning_process.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {

// As Python prints a tuple: (), (3,), (3, 4).
std::string ShapeText(const tensorflow::TensorShape& shape);

// The arguments of an op that makes a buffer.
struct BufferOptions {
  // Reads the kind and the data spec from the op's attributes.
  absl::Status ReadSpec(tensorflow::OpKernelConstruction* ctx);
  absl::Status Check() const;

  std::string kind;
  std::vector<std::string> names;
  tensorflow::DataTypeVector dtypes;
  std::vector<tensorflow::TensorShape> shapes;
  int64_t capacity = 0;
  int64_t seed = 0;
  float alpha = 0;
  int64_t num_envs = 0;
};

class BufferResource : public tensorflow::ResourceBase {
 public:
  struct Batch {
    std::vector<const void*> columns;
    int64_t rows;
  };

  // `options` have passed their Check.
  explicit BufferResource(BufferOptions options);

  const BufferOptions& options() const { return options_; }
  const OwningProcess& owner() const { return owner_; }
  Buffer& buffer() const { return *buffer_; }

  // The kind and the data spec. A checkpoint restores into any buffer with the same text.
  std::string DebugString() const override;

  // The op's inputs from `first` on, which must be a batch of rows: a tensor for each column or,
  // for several columns without strings, one uint8 vector with their bytes one after another.
  absl::StatusOr<Batch> InputBatch(tensorflow::OpKernelContext* ctx, int first) const;

  // Allocates the op's first outputs, one for each column, with the dimensions `rows` in front.
  absl::StatusOr<std::vector<void*>> AllocateColumns(tensorflow::OpKernelContext* ctx,
                                                     const tensorflow::TensorShape& rows) const;

 private:
  absl::StatusOr<Batch> Unpack(const tensorflow::Tensor& packed) const;

  const BufferOptions options_;
  const OwningProcess owner_;
  const std::unique_ptr<Buffer> buffer_;
};

}  // namespace tf_databuf

#endif  // KERNELS_BUFFER_BUFFER_RESOURCE_H_
