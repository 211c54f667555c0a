#include "kernels/core/crc32c.h"

#include <cstring>

#include "absl/crc/crc32c.h"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace tf_databuf {
namespace {

#ifdef __x86_64__
__attribute__((target("sse4.2"))) uint64_t Step(uint64_t crc, const char* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof(word));
  return _mm_crc32_u64(crc, word);
}

__attribute__((target("sse4.2"))) uint32_t WithInstruction(const char* bytes, size_t size,
                                                           uint32_t prefix) {
  uint64_t crc = ~prefix;
  if (size >= 16384) {
    // The instruction takes three cycles and can start every cycle: run three parts at once.
    const size_t part = size / 24 * 8;
    uint64_t second = ~0u, third = ~0u;
    for (size_t i = 0; i < part; i += 8) {
      crc = Step(crc, bytes + i);
      second = Step(second, bytes + part + i);
      third = Step(third, bytes + 2 * part + i);
    }
    const auto finish = [](uint64_t state) {
      return absl::crc32c_t{~static_cast<uint32_t>(state)};
    };
    const absl::crc32c_t two = absl::ConcatCrc32c(finish(crc), finish(second), part);
    crc = ~static_cast<uint32_t>(absl::ConcatCrc32c(two, finish(third), part));
    bytes += 3 * part;
    size -= 3 * part;
  }
  for (; size >= 8; bytes += 8, size -= 8) crc = Step(crc, bytes);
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

}  // namespace tf_databuf
