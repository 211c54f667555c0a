#include "kernels/core/key/digest.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "external/farmhash_archive/src/farmhash.h"

namespace tf_databuf {

Digest& Digest::Add(absl::string_view bytes) {
  const auto [low, high] = util::Fingerprint128(bytes.data(), bytes.size());
  return Absorb('b', low, high);
}

Digest& Digest::Add(int64_t number) { return Absorb('n', number, 0); }

Digest& Digest::Add(const Digest& other) { return Absorb('d', other.low_, other.high_); }

Digest& Digest::AddUnordered(std::vector<Digest> members) {
  std::sort(members.begin(), members.end());
  Absorb('u', members.size(), 0);
  for (const Digest& member : members) Add(member);
  return *this;
}

std::string Digest::Hex() const {
  return absl::StrCat(absl::Hex(high_, absl::kZeroPad16), absl::Hex(low_, absl::kZeroPad16));
}

Digest& Digest::Absorb(uint64_t kind, uint64_t low, uint64_t high) {
  const uint64_t words[] = {low_, high_, kind, low, high};
  std::tie(low_, high_) = util::Fingerprint128(reinterpret_cast<const char*>(words), sizeof(words));
  return *this;
}

}  // namespace tf_databuf
