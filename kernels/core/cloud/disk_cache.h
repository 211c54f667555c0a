// Keeps what was fetched in a folder that the processes of a machine share.
//
// An entry is one file: the bytes, then a CRC32C of its name and them. Nothing is synced or
// renamed, since whatever a kill or a power cut leaves fails that checksum. Whoever fetches an
// entry holds its lock, and the others wait for it. `fetched.size` counts the entries' bytes under
// its own lock. It grows before they do, so a kill can only leave it too large, and it is counted
// anew when room is made.

#ifndef KERNELS_CORE_CLOUD_DISK_CACHE_H_
#define KERNELS_CORE_CLOUD_DISK_CACHE_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/cloud/descriptor.h"
#include "kernels/core/cloud/patience.h"
#include "kernels/core/key/digest.h"

namespace tf_databuf {

// Thread-safe. A folder that is full or cannot be written costs only time.
class DiskCache {
 public:
  DiskCache(std::string folder, int64_t capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  // Fills `out` with what `key` stands for, or has `fetch` fill it and say whether to keep that.
  absl::Status Fill(const Digest& key, absl::Span<char> out, const Patience& patience,
                    absl::FunctionRef<absl::StatusOr<bool>()> fetch) const;

 private:
  // The entry at `path`, for which `size` bytes are set aside. Not open if they cannot be.
  OwnedDescriptor Reserve(const std::string& path, int64_t size, const Patience& patience) const;

  // Removes the least recently used entries, down to `target` bytes. Gives the bytes that are left.
  int64_t Shrink(int64_t target) const;

  std::string folder_;
  int64_t capacity_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_DISK_CACHE_H_
