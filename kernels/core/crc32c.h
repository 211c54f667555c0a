#ifndef KERNELS_CORE_CRC32C_H_
#define KERNELS_CORE_CRC32C_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"

namespace tf_databuf {

// The CRC32C of `bytes`, or of earlier bytes whose CRC32C is `prefix` followed by these.
uint32_t Crc32c(absl::string_view bytes, uint32_t prefix = 0);

// The CRC32C of two runs of bytes, from that of each and the size of the second.
uint32_t JoinCrc32c(uint32_t first, uint32_t second, int64_t second_size);

// The CRC32C of each `page_bytes` of `bytes`, of which the last may be fewer. Empty bytes are one
// empty page.
std::vector<uint32_t> Crc32cOfPages(absl::string_view bytes, size_t page_bytes);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CRC32C_H_
