#include "kernels/core/rows/pick.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/core/random.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101;

// In each byte, how many bits are set in it and in the bytes below.
uint64_t CountsByByte(uint64_t word) {
  word -= word >> 1 & 0x55 * kEachByte;
  word = (word & 0x33 * kEachByte) + (word >> 2 & 0x33 * kEachByte);
  return ((word + (word >> 4)) & 0x0f * kEachByte) * kEachByte;
}

int CountBits(uint64_t word) { return CountsByByte(word) >> 56; }

// How many bytes of `counts` are at most `rank`. All are below 128.
int CountUpTo(uint64_t counts, uint64_t rank) {
  return ((((rank | 0x80) * kEachByte - counts) >> 7 & kEachByte) * kEachByte) >> 56;
}

// The place of the set bit that has `rank` set bits below it, which must exist. A loop over the
// bits would end on a branch that shuffled rows mispredict.
int FindBit(uint64_t word, int rank) {
  const uint64_t counts = CountsByByte(word);
  const int shift = 8 * CountUpTo(counts, rank);
  const uint64_t bit_in_each_byte = (word >> shift & 0xff) * kEachByte & 0x8040201008040201;
  const uint64_t flags = (bit_in_each_byte + 0x7f * kEachByte) >> 7 & kEachByte;
  return shift + CountUpTo(flags * kEachByte, rank - (counts << 8 >> shift & 0xff));
}

class Range : public Pick {
 public:
  Range(int64_t first, int64_t step, int64_t count)
      : Pick(count, true), first_(first), step_(step) {}

  void Apply(absl::Span<int64_t> rows) const override {
    for (int64_t& row : rows) row = first_ + row * step_;
  }

 private:
  const int64_t first_;
  const int64_t step_;
};

class List : public Pick {
 public:
  List(absl::Span<const int64_t> rows, bool is_ascending, std::shared_ptr<const void> owner)
      : Pick(rows.size(), is_ascending), rows_(rows), owner_(std::move(owner)) {}

  void Apply(absl::Span<int64_t> rows) const override {
    for (int64_t& row : rows) row = rows_[row];
  }

 private:
  const absl::Span<const int64_t> rows_;
  const std::shared_ptr<const void> owner_;
};

class Mask : public Pick {
 public:
  static constexpr int kRowsPerMark = 16;

  // `marks` has the place of every kRowsPerMark'th set bit.
  Mask(absl::Span<const uint64_t> words, std::vector<int64_t> marks, int64_t size,
       std::shared_ptr<const void> owner)
      : Pick(size, true), words_(words), marks_(std::move(marks)), owner_(std::move(owner)) {}

  void Apply(absl::Span<int64_t> rows) const override {
    for (const int64_t row : rows) __builtin_prefetch(&words_[marks_[row / kRowsPerMark] / 64]);
    for (int64_t& row : rows) {
      const int64_t mark = marks_[row / kRowsPerMark];
      int64_t place = mark / 64;
      int rank = row % kRowsPerMark;
      uint64_t word = words_[place] >> mark % 64 << mark % 64;
      for (int count; (count = CountBits(word)) <= rank; word = words_[++place]) rank -= count;
      row = 64 * place + FindBit(word, rank);
    }
  }

 private:
  const absl::Span<const uint64_t> words_;
  const std::vector<int64_t> marks_;
  const std::shared_ptr<const void> owner_;
};

// Of the first n rows it takes (n * size + phase) / total, at each multiple of 64 and at the end.
// With the mirrored phase, the rest follows the same rule. It decides released splits.
class Sample : public Pick {
 public:
  Sample(int64_t total, int64_t count, uint64_t seed, bool the_rest)
      : Pick(the_rest ? total - count : count, true),
        total_(total),
        key_(Derive(seed, 0)),
        phase_(the_rest ? total - 1 - Below(key_, total) : Below(key_, total)),
        is_the_rest_(the_rest) {}

  void Apply(absl::Span<int64_t> rows) const override {
    int64_t first = 0, before = 0, count = 0;
    uint64_t word = 0;
    for (int64_t& row : rows) {
      if (row < before || row >= before + count) {
        first = Scale(row + 1, total_, -phase_ - 1, size()) / 64 * 64;
        const int rows_here = std::min<int64_t>(64, total_ - first);
        before = Scale(first, size(), phase_, total_);
        count = Scale(first + rows_here, size(), phase_, total_) - before;
        word = Draw(first, rows_here, count);
      }
      row = first + FindBit(word, row - before);
    }
  }

 private:
  // (n * factor + offset) / divisor, which is not negative.
  static int64_t Scale(int64_t n, int64_t factor, int64_t offset, int64_t divisor) {
    const __uint128_t scaled = static_cast<__int128_t>(n) * factor + offset;
    return scaled >> 64 == 0 ? static_cast<uint64_t>(scaled) / divisor : scaled / divisor;
  }

  // `count` of `size` bits. The side with fewer draws them by Floyd's method, and the other side
  // gets what is left.
  uint64_t Draw(int64_t first, int size, int count) const {
    const bool draws = 2 * count < size || (2 * count == size && !is_the_rest_);
    uint64_t word = 0, bits = 0;
    for (int i = 0, limit = size - (draws ? count : size - count); limit < size; ++i, ++limit) {
      if (i % 4 == 0) bits = Mix(key_ + (first + i + 1) * 0x9e3779b97f4a7c15);
      const uint64_t bit = uint64_t{1} << Below(bits, limit + 1);
      bits *= limit + 1;  // What Below() has left unused.
      word |= word & bit ? uint64_t{1} << limit : bit;
    }
    return draws ? word : ~word;
  }

  const int64_t total_;
  const uint64_t key_;
  const int64_t phase_;
  const bool is_the_rest_;
};

bool IsCount(__int128_t number) { return number >= 0 && number <= kMaxRows; }

}  // namespace

absl::StatusOr<std::unique_ptr<Pick>> PickRange(int64_t first, int64_t step, int64_t count) {
  if (!IsCount(first) || !IsCount(count) ||
      (count > 0 && !IsCount(first + static_cast<__int128_t>(step) * (count - 1)))) {
    return absl::InvalidArgumentError("A range of rows is out of bounds.");
  }
  return std::make_unique<Range>(first, step, count);
}

std::unique_ptr<Pick> PickList(absl::Span<const int64_t> rows, bool is_ascending,
                               std::shared_ptr<const void> owner) {
  return std::make_unique<List>(rows, is_ascending, std::move(owner));
}

std::unique_ptr<Pick> PickMask(absl::Span<const uint64_t> words,
                               std::shared_ptr<const void> owner) {
  int64_t size = 0;
  for (const uint64_t word : words) size += CountBits(word);
  std::vector<int64_t> marks;
  marks.reserve(size / Mask::kRowsPerMark + 1);
  for (int64_t place = 0, before = 0, next = 0; next < size; ++place) {
    const int64_t after = before + CountBits(words[place]);
    for (; next < after; next += Mask::kRowsPerMark)
      marks.push_back(64 * place + FindBit(words[place], next - before));
    before = after;
  }
  return std::make_unique<Mask>(words, std::move(marks), size, std::move(owner));
}

absl::StatusOr<std::unique_ptr<Pick>> PickSample(int64_t total, int64_t count, uint64_t seed,
                                                 bool the_rest) {
  if (!IsCount(total) || count < 0 || count > total) {
    return absl::InvalidArgumentError("A sample of rows is out of bounds.");
  }
  return std::make_unique<Sample>(total, count, seed, the_rest);
}

}  // namespace tf_databuf
