#include "kernels/core/buffer/ring.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using ::tensorflow::tstring;

// A row is `width` bytes, an empty column and a string, all made from one letter.
Ring MakeRing(size_t width, int64_t capacity) {
  return Ring({{width, false}, {0, false}, {1, true}}, capacity);
}

void Append(Ring& ring, const std::string& letters) {
  std::string bytes;
  std::vector<tstring> strings;
  for (char letter : letters) {
    bytes.append(ring.record_bytes(), letter);
    strings.emplace_back(letter, letter);
  }
  EXPECT_OK(ring.Append({bytes.data(), nullptr, strings.data()}, letters.size()));
}

std::string Held(const Ring& ring) {
  const size_t width = ring.record_bytes();
  std::vector<int64_t> indices(ring.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::string bytes(ring.size() * width, 0), letters;
  std::vector<tstring> strings(ring.size());
  ring.Gather(indices, {bytes.data(), nullptr, strings.data()});
  for (int64_t index : indices) {
    const char letter = strings[index][0];
    EXPECT(strings[index] == tstring(letter, letter));
    EXPECT(bytes.compare(index * width, width, std::string(width, letter)) == 0);
    EXPECT_EQ(ring.IndexOf(ring.SlotOf(index)), index);
    letters += letter;
  }
  return letters;
}

std::string Newest(const std::string& letters, size_t count) {
  return letters.substr(letters.size() - std::min(count, letters.size()));
}

TEST(HoldsTheNewestRowsWithinAndAcrossChunks) {
  for (size_t width : {0, 5, 1'100'000}) {
    for (int64_t capacity : {1, 7}) {
      Ring ring = MakeRing(width, capacity);
      std::string all;
      for (int rows : {0, 2, 3, 4, 9, 1}) {
        std::string letters(rows, 0);
        std::iota(letters.begin(), letters.end(), 'a' + all.size());
        Append(ring, letters);
        all += letters;
        EXPECT_EQ(Held(ring), Newest(all, capacity));
        EXPECT_EQ(ring.position().next_id, static_cast<int64_t>(all.size()));
      }
    }
  }
}

TEST(AnExportImportsIntoAnyCapacity) {
  constexpr size_t kWidth = 1'500'000;
  Ring original = MakeRing(kWidth, 5);
  Append(original, "abcd");
  Append(original, "efg");
  std::string records(5 * kWidth, 0);
  std::vector<tstring> strings(5);
  original.Export(records.data(), strings.data());
  for (int64_t capacity : {2, 5, 9}) {
    Ring ring = MakeRing(kWidth, capacity);
    Append(ring, "stuvwxyz");
    EXPECT_OK(ring.Import(original.position(), records.data(), strings.data()));
    EXPECT_EQ(ring.SlotOf(0), capacity == 5 ? original.SlotOf(0) : 0);
    Append(ring, "h");
    EXPECT_EQ(Held(ring), Newest("cdefgh", capacity));
  }
}

TEST(AnAppendWithoutMemoryChangesNothing) {
  Ring ring({{size_t{1} << 60, false}}, 4);
  EXPECT_CODE(ring.Append({nullptr}, 1), kResourceExhausted);
  EXPECT_EQ(ring.size(), 0);
  EXPECT_EQ(ring.position().next_id, 0);
}

}  // namespace
}  // namespace tf_databuf
