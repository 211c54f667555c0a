// A buffer as a TensorFlow resource: it checks tensors against the data spec and allocates them.

#ifndef KERNELS_BUFFER_BUFFER_RESOURCE_H_
#define KERNELS_BUFFER_BUFFER_RESOURCE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/buffer/tensors.h"
#include "kernels/core/buffer/buffer.h"
#include "kernels/core/buffer/gate.h"
#include "kernels/core/owning_process.h"

namespace tf_databuf::buffers {

// The arguments of an op that makes a buffer.
struct BufferOptions {
  // Reads those that are attributes of both such ops.
  absl::Status ReadAttributes(tf::OpKernelConstruction* ctx);
  absl::Status Check() const;

  // The kind and the data spec. A checkpoint restores into any buffer with the same text.
  std::string SpecText() const;
  // All that those who share a buffer have to agree on.
  std::string Text() const;

  std::string kind;
  std::vector<std::string> names;
  tf::DataTypeVector dtypes;
  std::vector<tf::TensorShape> shapes;
  int64_t capacity = 0;
  int64_t seed = 0;
  float alpha = 0;
  bool prioritized = false;  // For a trajectory buffer.
  int64_t num_envs = 0;
  RateLimit limit;
  std::string shared_name;
  bool watch_interrupts = false;
};

class BufferResource : public tf::ResourceBase {
 public:
  struct Batch {
    std::vector<const void*> columns;
    int64_t rows;
  };

  // A reference to a new buffer, or to the one in this process that has the options' shared name.
  // Such a buffer lives as long as the process, so that it outlasts any actor.
  static absl::StatusOr<BufferResource*> Open(const BufferOptions& options);

  const BufferOptions& options() const { return options_; }
  const OwningProcess& owner() const { return owner_; }
  Buffer& buffer() const { return *buffer_; }
  Gate& gate() const { return gate_; }

  template <typename Kind>
  absl::StatusOr<Kind*> As() const {
    if (auto* buffer = dynamic_cast<Kind*>(buffer_.get())) return buffer;
    return Invalid("this op is for another kind of buffer.");
  }

  std::string DebugString() const override { return options_.SpecText(); }

  // `status` with the kind in front of its message.
  absl::Status Named(const absl::Status& status) const;

  // The op's inputs from `first` on, which must be a batch of rows: a tensor for each column or,
  // for several columns without strings, one uint8 vector with their bytes one after another.
  absl::StatusOr<Batch> InputBatch(Context* ctx, int first) const;

  // Allocates an output for each column from `first` on, with the dimensions `rows` in front.
  // `stacks` is empty, or has for each column a last dimension, or 0 for none.
  absl::StatusOr<std::vector<void*>> AllocateColumns(Context* ctx, const tf::TensorShape& rows,
                                                     int first = 0,
                                                     absl::Span<const int64_t> stacks = {}) const;

 private:
  explicit BufferResource(BufferOptions options);

  absl::StatusOr<Batch> Unpack(const tf::Tensor& packed) const;

  const BufferOptions options_;
  const OwningProcess owner_;
  const std::unique_ptr<Buffer> buffer_;
  mutable Gate gate_;
};

}  // namespace tf_databuf::buffers

#endif  // KERNELS_BUFFER_BUFFER_RESOURCE_H_
