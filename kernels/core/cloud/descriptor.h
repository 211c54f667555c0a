#ifndef KERNELS_CORE_CLOUD_DESCRIPTOR_H_
#define KERNELS_CORE_CLOUD_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace tf_databuf {

// Owns a file descriptor, or -1.
class OwnedDescriptor {
 public:
  explicit OwnedDescriptor(int number = -1) : number_(number) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  OwnedDescriptor& operator=(OwnedDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_DESCRIPTOR_H_
