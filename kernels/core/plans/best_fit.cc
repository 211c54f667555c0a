#include "kernels/core/plans/best_fit.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/core/random.h"

namespace tf_databuf {
namespace {

// Where lengths have this many documents on average, the order among equals varies the rows enough.
constexpr size_t kEnoughTies = 4;

// The rows that have room, by how much.
class OpenRows {
 public:
  explicit OpenRows(int32_t capacity)
      : top_(capacity + 1, -1), bits_(capacity / 64 + 1), summary_(capacity / 4096 + 1) {}

  // The least room that is at least `needed`, or 0.
  int32_t Tightest(int32_t needed) const {
    if (const uint64_t here = bits_[needed / 64] >> needed % 64)
      return needed + __builtin_ctzll(here);
    for (size_t word = needed / 64 + 1; word < bits_.size(); word += 64 - word % 64) {
      const uint64_t later = summary_[word / 64] >> word % 64;
      if (later == 0) continue;
      word += __builtin_ctzll(later);
      return 64 * word + __builtin_ctzll(bits_[word]);
    }
    return 0;
  }

  int32_t Take(int32_t room) {
    const int32_t row = std::exchange(top_[room], below_[top_[room]]);
    if (top_[room] < 0 && (bits_[room / 64] ^= Bit(room)) == 0)
      summary_[room / 4096] ^= Bit(room / 64);
    return row;
  }

  void Put(int32_t row, int32_t room) {
    if (static_cast<size_t>(row) == below_.size()) below_.emplace_back();
    below_[row] = std::exchange(top_[room], row);
    bits_[room / 64] |= Bit(room);
    summary_[room / 4096] |= Bit(room / 64);
  }

 private:
  static uint64_t Bit(int32_t place) { return uint64_t{1} << place % 64; }

  std::vector<int32_t> top_;  // By room, a stack of rows that goes on in `below_`.
  std::vector<int32_t> below_;
  std::vector<uint64_t> bits_;     // Which stacks have rows.
  std::vector<uint64_t> summary_;  // Which words of `bits_` are not 0.
};

Fit FitInOrder(absl::Span<const int32_t> lengths, int32_t capacity,
               const std::vector<int32_t>& order) {
  Fit fit{0, std::vector<int32_t>(lengths.size())};
  OpenRows open(capacity);
  for (const int32_t document : order) {
    const int32_t room = open.Tightest(lengths[document]);
    const int32_t row = fit.row_of[document] = room > 0 ? open.Take(room) : fit.rows++;
    open.Put(row, (room > 0 ? room : capacity) - lengths[document]);
  }
  return fit;
}

// Equals keep their order.
std::vector<int32_t> LongestFirst(absl::Span<const int32_t> lengths) {
  const int32_t longest = lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
  std::vector<int32_t> starts(longest + 1), order(lengths.size());
  for (const int32_t length : lengths) ++starts[longest - length + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (size_t i = 0; i < lengths.size(); ++i) order[starts[longest - lengths[i]]++] = i;
  return order;
}

}  // namespace

Fit BestFit(absl::Span<const int32_t> lengths, int32_t capacity) {
  return FitInOrder(lengths, capacity, LongestFirst(lengths));
}

Fit VariedFit(absl::Span<const int32_t> lengths, int32_t capacity, uint64_t key) {
  std::vector<int32_t> order = LongestFirst(lengths);
  Fit best = FitInOrder(lengths, capacity, order);
  size_t different = 0;
  for (size_t i = 0; i < order.size(); ++i)
    different += i == 0 || lengths[order[i]] != lengths[order[i - 1]];
  if (different * kEnoughTies <= lengths.size()) return best;

  // Sorts by lengths that are blurred less and less: by up to 4 times, down to 1/64.
  std::vector<std::pair<int64_t, int32_t>> blurred(lengths.size());
  for (int64_t blur = 1 << 18; blur >= 1 << 10; blur /= 2) {
    for (size_t i = 0; i < lengths.size(); ++i) {
      const int64_t factor = (1 << 16) + Below(Derive(key + blur, i), blur);
      blurred[i] = {-factor * lengths[i], i};
    }
    std::sort(blurred.begin(), blurred.end());
    for (size_t i = 0; i < lengths.size(); ++i) order[i] = blurred[i].second;
    if (Fit fit = FitInOrder(lengths, capacity, order); fit.rows == best.rows) return fit;
  }
  return best;
}

}  // namespace tf_databuf
