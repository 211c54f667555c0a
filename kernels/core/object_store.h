// What a file system can offer besides, if it speaks to an object store itself.

#ifndef KERNELS_CORE_OBJECT_STORE_H_
#define KERNELS_CORE_OBJECT_STORE_H_

#include <cstdint>
#include <string>

#include "kernels/core/file_system.h"

namespace tf_databuf {

// ReadFile() and Publish() use the first two where they can, each of which is one request.
class ObjectStore : public FileSystem {
 public:
  bool is_object_store() const final { return true; }

  // An object of more than `max_bytes` is ResourceExhausted.
  virtual absl::StatusOr<std::string> Get(const std::string& path, int64_t max_bytes) = 0;

  // Without `replace`, an object with other contents is AlreadyExists, even if the two race.
  virtual absl::Status Put(const std::string& path, absl::string_view contents, bool replace) = 0;

  // Whether that holds, by a trial on a small object that exists and never changes. Some stores
  // lack the means, and not all of them say so.
  virtual bool HasPutIfAbsent(const std::string& trial) = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_OBJECT_STORE_H_
