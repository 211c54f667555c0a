// Memory that comes straight from the operating system.

#ifndef KERNELS_CORE_BUFFER_PAGES_H_
#define KERNELS_CORE_BUFFER_PAGES_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"

namespace tf_databuf {

// A page becomes resident when it is first written, and all go back with the object, which malloc
// does not promise.
class Pages {
 public:
  // Huge pages make random reads much cheaper, but become resident 2 MiB at a time.
  static absl::StatusOr<Pages> Allocate(size_t bytes, bool huge_pages);

  char* data() const { return data_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* mapping) const;
  };

  Pages(void* mapping, size_t bytes, char* data) : mapping_(mapping, Unmap{bytes}), data_(data) {}

  std::unique_ptr<void, Unmap> mapping_;
  char* data_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_PAGES_H_
