#ifndef KERNELS_CORE_CRC32C_H_
#define KERNELS_CORE_CRC32C_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace tf_databuf {

// The CRC32C of `bytes`, or of earlier bytes whose CRC32C is `prefix` followed by these.
uint32_t Crc32c(absl::string_view bytes, uint32_t prefix = 0);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CRC32C_H_
