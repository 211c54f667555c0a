#include "kernels/core/plans/ordering.h"

#include "absl/strings/str_cat.h"
#include "kernels/core/random.h"

namespace tf_databuf {

std::string Ordering::Describe() const {
  std::string text = shuffle ? "shuffled" : "in order";
  if (shuffle || with_seeds) absl::StrAppend(&text, " with seed ", seed);
  if (shuffle && window_bytes > 0)
    absl::StrAppend(&text, " in windows of ", window_bytes, " bytes");
  return text;
}

void Ordering::AddSeeds(int64_t epoch, absl::Span<const int64_t> items, BatchRows* step) const {
  if (!with_seeds) return;
  const uint64_t key = Derive(Derive(seed, epoch), ~uint64_t{0} >> 1);
  for (const int64_t item : items) {
    for (const int half : {0, 1}) step->seeds.push_back(Derive(key, 2 * item + half));
  }
}

}  // namespace tf_databuf
