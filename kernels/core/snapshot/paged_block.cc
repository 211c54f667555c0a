#include "kernels/core/snapshot/paged_block.h"

#include <algorithm>

namespace tf_databuf {

std::atomic<int64_t>& BytesLoaded() {
  static std::atomic<int64_t> bytes{0};
  return bytes;
}

// Follows some rows through the chunks, to every byte that a Selection reads for them. Ends that
// are malformed lead to no byte outside a chunk, and are left for the Selection to refuse.
class PagedBlock::Round {
 public:
  Round(PagedBlock& owner, Goal goal, int round) : owner_(owner), goal_(goal), round_(round) {}

  Progress Run(RowRange rows) {
    for (int column = 0; column < owner_.schema_.size(); ++column) {
      Follow(column, {rows.first, rows.first + rows.count});
    }
    if (damaged_) return Progress::kDamaged;
    if (waiting_) return Progress::kWaiting;
    if (goal_ == Goal::kChecked) owner_.visits_.fetch_add(visits_, std::memory_order_relaxed);
    return Progress::kDone;
  }

 private:
  struct Span {
    int64_t begin, end;

    Span operator*(int64_t size) const { return {begin * size, end * size}; }
    Span Within(int64_t size) const {
      const int64_t first = std::clamp<int64_t>(begin, 0, size);
      return {first, std::clamp(end, first, size)};
    }
    Span WithOneBefore() const { return {std::max<int64_t>(begin - 1, 0), end}; }
  };

  void Follow(int column, Span rows) {
    const Schema& schema = owner_.schema_;
    const int shapes = schema.chunk(column, kShapes), values = schema.chunk(column, kValues);
    depth_ = 0;
    if (shapes >= 0 && owner_.wanted_[shapes])
      Need(shapes, rows * (info(shapes).size / owner_.block_.rows));
    if (!owner_.wanted_[values]) return;

    const int64_t elements = schema.row_elements(column);
    Span items = elements < 0 ? rows : rows * elements;
    if (elements < 0 && !LookUp(schema.chunk(column, kRowEnds), &items)) return;
    if (const int ends = schema.chunk(column, kStringEnds); ends >= 0) {
      if (info(ends).codec == Codec::kCodes) {
        const Span bits = items.Within(info(ends).count) * info(ends).width;
        Need(ends, {bits.begin / 8, CeilDiv(bits.end, 8)});
        Need(values, {0, info(values).size});
        return;
      }
      if (!LookUp(ends, &items)) return;
    }
    if (info(values).codec != Codec::kSnappyRows) {
      Need(values, items.Within(info(values).count) * info(values).width);
    } else if (Read(values, rows.WithOneBefore() * 4)) {
      const Chunk& chunk = owner_.block_.chunks[values];
      Need(values, {chunk.StartOfCompressed(rows.begin), chunk.StartOfCompressed(rows.end)});
    }
  }

  // Replaces `items` with the elements that a chunk of ends gives them, if it can be read by now.
  bool LookUp(int chunk, Span* items) {
    const Span own = items->Within(info(chunk).count);
    if (!Read(chunk, own.WithOneBefore() * info(chunk).width)) return false;
    const Chunk& ends = owner_.block_.chunks[chunk];
    const auto start = [&ends](int64_t i) { return i == 0 ? 0 : ends.Integer(i - 1); };
    *items = {start(own.begin), start(own.end)};
    return true;
  }

  // For bytes that tell where others are. False until they can be read.
  bool Read(int chunk, Span bytes) {
    const bool ready = Bring(chunk, bytes, Goal::kChecked);
    ++depth_;
    return ready;
  }
  void Need(int chunk, Span bytes) { Bring(chunk, bytes, goal_); }

  bool Bring(int chunk, Span bytes, Goal goal) {
    bytes = bytes.Within(info(chunk).size);
    if (bytes.begin == bytes.end) return true;
    const int64_t page_bytes = owner_.index_.page_bytes();
    Span pages{bytes.begin / page_bytes, CeilDiv(bytes.end, page_bytes)};
    visits_ += pages.end - pages.begin;
    const int64_t base = owner_.stored_[chunk].first_page;
    while (pages.begin < pages.end && owner_.IsChecked(base + pages.begin)) ++pages.begin;
    while (pages.begin < pages.end && owner_.IsChecked(base + pages.end - 1)) --pages.end;
    const bool checked = pages.begin == pages.end;
    if (checked && goal_ == Goal::kChecked) return true;

    if (depth_ >= round_) {
      if (!checked) {
        const Span whole = (pages * page_bytes).Within(info(chunk).size);
        bytes = {std::min(bytes.begin, whole.begin), std::max(bytes.end, whole.end)};
      }
      owner_.block_.mapping->Fetch(owner_.stored_[chunk].offset + bytes.begin,
                                   bytes.end - bytes.begin);
      waiting_ |= goal == Goal::kChecked;
      return false;
    }
    for (int64_t page = pages.begin; goal == Goal::kChecked && page < pages.end; ++page) {
      damaged_ = damaged_ || !owner_.Check(chunk, page);
    }
    return !damaged_;
  }

  const ChunkInfo& info(int chunk) const { return owner_.index_.chunk(owner_.number_, chunk); }

  PagedBlock& owner_;
  const Goal goal_;
  const int round_;
  int depth_ = 0;  // How many reads have led to the present bytes; the round that asks for them.
  int64_t visits_ = 0;
  bool waiting_ = false;
  bool damaged_ = false;
};

PagedBlock::PagedBlock(const Schema& schema, const Index& index, int number,
                       const std::vector<bool>& wanted, const MappedFile& file,
                       const std::string& file_name, bool is_checked)
    : schema_(schema),
      index_(index),
      number_(number),
      wanted_(wanted),
      block_{index.block(number).rows, std::vector<Chunk>(wanted.size()), {}, &file, &file_name} {
  stored_.reserve(wanted.size() + 1);
  Stored next{index.block(number).offset, 0};
  for (int i = 0; i < schema.num_chunks(); ++i) {
    stored_.push_back(next);
    const ChunkInfo& info = index.chunk(number, i);
    if (wanted[i]) {
      block_.chunks[i] = Chunk::InPlace(info, file.bytes().data() + next.offset, block_.rows);
      next.first_page += CeilDiv(info.size, index.page_bytes());
      stored_bytes_ += info.size;
    }
    next.offset += info.size;
  }
  stored_.push_back(next);
  checked_ = decltype(checked_)(CeilDiv(num_pages(), 64));
  if (is_checked) std::fill(checked_.begin(), checked_.end(), ~uint64_t{0});
  unchecked_ = is_checked ? 0 : num_pages();
}

PagedBlock::Progress PagedBlock::Fetch(RowRange rows, Goal goal, int round) {
  return Round(*this, goal, round).Run(rows);
}

bool PagedBlock::Check(int chunk, int64_t page) {
  const int64_t bit = stored_[chunk].first_page + page;
  if (IsChecked(bit)) return true;
  const absl::string_view bytes =
      block_.mapping->bytes()
          .substr(stored_[chunk].offset, index_.chunk(number_, chunk).size)
          .substr(page * index_.page_bytes(), index_.page_bytes());
  if (!index_.VerifiesPage(number_, chunk, page, bytes)) return false;
  const uint64_t mask = uint64_t{1} << bit % 64;
  if ((checked_[bit / 64].fetch_or(mask) & mask) == 0) {
    --unchecked_;
    BytesLoaded() += bytes.size();
  }
  return true;
}

}  // namespace tf_databuf
