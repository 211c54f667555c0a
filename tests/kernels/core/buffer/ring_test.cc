#include "kernels/core/buffer/ring.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/core/random.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using ::tensorflow::tstring;

// A row is `width` bytes, an empty column and a string, all made from one letter.
Ring MakeRing(size_t width, int64_t length, int64_t lanes = 1) {
  return Ring({{width, false}, {0, false}, {1, true}}, length, lanes);
}

struct Rows {
  Rows(const Ring& ring, const std::string& letters) : width(ring.slots().record_bytes()) {
    for (char letter : letters) {
      bytes.append(width, letter);
      strings.emplace_back(letter, letter);
    }
  }
  Rows(const Ring& ring, int64_t count) : Rows(ring, std::string(count, '?')) {}

  std::vector<const void*> in() const { return {bytes.data(), nullptr, strings.data()}; }
  OutputRecords records() { return {bytes.data(), strings.data()}; }

  // After checking that each row is of one letter.
  std::string Letters() const {
    std::string letters;
    for (const tstring& text : strings) {
      EXPECT(text == tstring(text[0], text[0]));
      EXPECT(bytes.compare(letters.size() * width, width, std::string(width, text[0])) == 0);
      letters += text[0];
    }
    return letters;
  }

  size_t width;
  std::string bytes;
  std::vector<tstring> strings;
};

void Append(Ring& ring, const std::string& letters) {
  EXPECT_OK(ring.Append(Rows(ring, letters).in(), letters.size()));
}

// By index. It checks that a row's three names agree.
std::string Held(const Ring& ring) {
  const RingLanes& lanes = ring.lanes();
  std::vector<int64_t> slots;
  ForEachRow(lanes.all(), [&](RingRow row) {
    const int64_t id = lanes.IdOf(row);
    EXPECT_EQ(lanes.IdOf(lanes.RowAt(slots.size())), id);
    EXPECT_EQ(lanes.IdOf(lanes.RowInSlot(lanes.SlotOf(row))), id);
    EXPECT_EQ(lanes.SlotOf(lanes.RowWithId(id)), lanes.SlotOf(row));
    slots.push_back(lanes.SlotOf(row));
  });
  Rows rows(ring, ring.size());
  ring.slots().Gather(slots, {rows.bytes.data(), nullptr, rows.strings.data()});
  return rows.Letters();
}

std::string Newest(const std::string& letters, size_t count) {
  return letters.substr(letters.size() - std::min(count, letters.size()));
}

TEST(HoldsTheNewestRowsWithinAndAcrossSlabs) {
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
        EXPECT_EQ(ring.lanes()[0].next, static_cast<int64_t>(all.size()));
      }
    }
  }
}

TEST(SavedRowsImportIntoAnyCapacity) {
  constexpr size_t kWidth = 1'500'000;
  Ring original = MakeRing(kWidth, 5);
  Append(original, "abcd");
  Append(original, "efg");
  const Rows rows(original, "cdefg");
  for (int64_t capacity : {2, 5, 9}) {
    Ring ring = VALUE_OF(MakeRing(kWidth, capacity).Blank(original.lanes().all()));
    for (int64_t i = 0; i < 5; ++i) {
      EXPECT_EQ(ring.Import({0, 2 + i}, {rows.bytes.data(), rows.strings.data()}, i),
                5 - i <= capacity);
    }
    EXPECT_EQ(ring.lanes()[0].oldest_place, capacity == 5 ? 2 : 0);
    Append(ring, "h");
    EXPECT_EQ(Held(ring), Newest("cdefgh", capacity));
  }
}

TEST(LanesKeepTheirOwnPaceAndMomentsTheirOwnRows) {
  constexpr int64_t kLanes = 3, kLength = 6;
  struct Pending {
    std::shared_ptr<Moment> moment;
    RowRun run;
    std::string letters;
  };
  Ring ring = MakeRing(3, kLength, kLanes);
  std::vector<std::string> model(kLanes);
  std::deque<Pending> pending;
  uint64_t draws = 0;
  const auto below = [&](uint64_t bound) -> int64_t { return Below(Derive(7, draws++), bound); };
  for (int step = 0; step < 3000; ++step) {
    std::vector<int64_t> lanes(below(9));
    std::string letters;
    for (int64_t& lane : lanes) {
      lane = below(1 + below(kLanes));
      letters += 'a' + below(26);
      model[lane] = Newest(model[lane] + letters.back(), kLength);
    }
    EXPECT_OK(ring.AppendTo(lanes, Rows(ring, letters).in()));
    if (below(20) == 0) {
      ring.Clear();
      model.assign(kLanes, "");
    }
    std::string by_index;
    for (size_t age = 0; age < kLength; ++age) {
      for (const std::string& held : model) by_index += held.substr(std::min(age, held.size()), 1);
    }
    EXPECT_EQ(Held(ring), by_index);

    if (const int64_t lane = below(kLanes); below(6) == 0) {
      const RingLane& now = ring.lanes()[lane];
      pending.push_back({ring.Freeze(), {lane, now.oldest(), now.next}, model[lane]});
    }
    if (pending.empty()) continue;
    auto& [moment, run, expected] = pending.front();
    const RowRun piece{run.lane, run.first, run.first + std::min<int64_t>(2, expected.size())};
    Rows rows(ring, piece.end - piece.first);
    EXPECT_OK(moment->Read(piece, rows.records(), 0));
    EXPECT_EQ(rows.Letters(), expected.substr(0, 2));
    if (!expected.empty()) EXPECT_CODE(moment->Read(piece, rows.records(), 0), kInvalidArgument);
    run.first = piece.end;
    if (expected.erase(0, 2).empty()) pending.pop_front();
  }
}

TEST(AnAppendWithoutMemoryChangesNothing) {
  Ring ring({{size_t{1} << 60, false}}, 4);
  EXPECT_CODE(ring.Append({nullptr}, 1), kResourceExhausted);
  EXPECT_CODE(ring.AppendTo({0}, {nullptr}), kResourceExhausted);
  EXPECT_EQ(ring.size(), 0);
  EXPECT_EQ(ring.lanes()[0].next, 0);
}

}  // namespace
}  // namespace tf_databuf
