// The 128-bit hash behind snapshot keys. Folder names are made of it, so it never changes.
//
// It guards against accidents, not against someone who looks for a collision.

#ifndef KERNELS_CORE_KEY_DIGEST_H_
#define KERNELS_CORE_KEY_DIGEST_H_

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/string_view.h"

namespace tf_databuf {

// Stands for the sequence of values added so far. Where one value ends is part of it.
class Digest {
 public:
  Digest& Add(absl::string_view bytes);
  Digest& Add(int64_t number);
  Digest& Add(const Digest& other);
  // The order of `members` makes no difference.
  Digest& AddUnordered(std::vector<Digest> members);

  // 32 hexadecimal digits.
  std::string Hex() const;

  friend bool operator<(const Digest& a, const Digest& b) {
    return std::tie(a.high_, a.low_) < std::tie(b.high_, b.low_);
  }

 private:
  Digest& Absorb(uint64_t kind, uint64_t low, uint64_t high);

  uint64_t low_ = 0;
  uint64_t high_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_DIGEST_H_
