#ifndef KERNELS_CORE_BYTES_H_
#define KERNELS_CORE_BYTES_H_

#include <cstddef>
#include <memory>

#include "absl/types/span.h"

namespace tf_databuf {

// Room for what is about to be read or uncompressed. A string would first fill it with zeros. The
// bytes stay where they are when it is moved.
class Bytes {
 public:
  explicit Bytes(size_t size) : data_(new char[size]), size_(size) {}

  absl::Span<char> span() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<char[]> data_;
  size_t size_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BYTES_H_
