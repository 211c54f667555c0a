#include "kernels/core/crc32c.h"

#include <array>
#include <cstring>

#include "absl/crc/crc32c.h"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace tf_databuf {
namespace {

#ifdef __x86_64__
__attribute__((target("sse4.2"))) uint64_t BatchRows(uint64_t crc, const char* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof(word));
  return _mm_crc32_u64(crc, word);
}

// The instruction takes three cycles and can start every cycle, so this takes three consecutive
// parts at once. Their size is a multiple of 8.
__attribute__((target("sse4.2"))) std::array<uint32_t, 3> OfThreeParts(const char* bytes,
                                                                       size_t part,
                                                                       uint32_t prefix) {
  uint64_t first = ~prefix, second = ~0u, third = ~0u;
  for (size_t i = 0; i < part; i += 8) {
    first = BatchRows(first, bytes + i);
    second = BatchRows(second, bytes + part + i);
    third = BatchRows(third, bytes + 2 * part + i);
  }
  const auto finish = [](uint64_t state) { return ~static_cast<uint32_t>(state); };
  return {finish(first), finish(second), finish(third)};
}

__attribute__((target("sse4.2"))) uint32_t WithInstruction(const char* bytes, size_t size,
                                                           uint32_t prefix) {
  if (size >= 16384) {
    const size_t part = size / 24 * 8;
    const auto [first, second, third] = OfThreeParts(bytes, part, prefix);
    prefix = JoinCrc32c(JoinCrc32c(first, second, part), third, part);
    bytes += 3 * part;
    size -= 3 * part;
  }
  uint64_t crc = ~prefix;
  for (; size >= 8; bytes += 8, size -= 8) crc = BatchRows(crc, bytes);
  for (; size > 0; ++bytes, --size) crc = _mm_crc32_u8(crc, *bytes);
  return ~static_cast<uint32_t>(crc);
}
#endif

}  // namespace

uint32_t Crc32c(absl::string_view bytes, uint32_t prefix) {
#ifdef __x86_64__
  // TensorFlow's copy of Abseil is compiled without the instruction.
  if (__builtin_cpu_supports("sse4.2")) return WithInstruction(bytes.data(), bytes.size(), prefix);
#endif
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{prefix}, bytes));
}

uint32_t JoinCrc32c(uint32_t first, uint32_t second, int64_t second_size) {
  return static_cast<uint32_t>(
      absl::ConcatCrc32c(absl::crc32c_t{first}, absl::crc32c_t{second}, second_size));
}

std::vector<uint32_t> Crc32cOfPages(absl::string_view bytes, size_t page_bytes) {
  std::vector<uint32_t> crcs;
  crcs.reserve(bytes.size() / page_bytes + 1);
#ifdef __x86_64__
  while (bytes.size() / 3 >= page_bytes && page_bytes % 8 == 0 &&
         __builtin_cpu_supports("sse4.2")) {
    for (const uint32_t crc : OfThreeParts(bytes.data(), page_bytes, 0)) crcs.push_back(crc);
    bytes.remove_prefix(3 * page_bytes);
  }
#endif
  while (!bytes.empty() || crcs.empty()) {
    const absl::string_view page = bytes.substr(0, page_bytes);
    crcs.push_back(Crc32c(page));
    bytes.remove_prefix(page.size());
  }
  return crcs;
}

}  // namespace tf_databuf
