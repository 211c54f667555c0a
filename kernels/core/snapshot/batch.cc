#include "kernels/core/snapshot/batch.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "kernels/core/crc32c.h"
#include "kernels/core/snapshot/chunk.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kInteger = sizeof(int64_t);

// Small rows are spelled out this much at a time, which stays in the processor's cache.
constexpr int64_t kSpelledBytes = 128 << 10;
constexpr int64_t kMinSpelledRows = 4;

template <typename... Parts>
absl::Status Unfit(const Column& column, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("Column \"", column.name, "\" ", parts..., "."));
}

absl::Status TooLarge(const Column& column) {
  return Unfit(column, "has a row beyond the limit of ", kMaxValueBytes >> 30, " GiB");
}

absl::Status CheckShape(const Column& column, absl::Span<const int64_t> shape) {
  if (column.Admits(shape)) return absl::OkStatus();
  return Unfit(column, "has a row of shape ", FormatShape(shape), ", but the element spec says ",
               column.shape ? FormatShape(*column.shape) : "less");
}

template <size_t kSize>
void ScatterAs(const char* from, absl::Span<char*> places) {
  for (char*& place : places) {
    std::memcpy(place, from, kSize);
    place += kSize;
    from += kSize;
  }
}

void ScatterStrings(const char* bytes, const int64_t* starts, absl::Span<char*> places) {
  for (char*& place : places) {
    const int64_t start = starts[0], size = starts[1] - start;
    char* const next = std::exchange(place, place + kInteger + size);
    std::memcpy(next, &size, kInteger);
    CopyBytes(next + kInteger, bytes + start, size);
    ++starts;
  }
}

}  // namespace

Batch::Batch(const Schema& schema) : schema_(schema), columns_(schema.size()) {
  for (int c = 0; c < schema.size(); ++c) {
    if (schema.row_elements(c) < 0 || schema[c].holds_strings()) {
      uneven_.push_back(c);
    } else {
      even_bytes_ += schema.row_elements(c) * schema[c].width;
    }
  }
}

absl::Status Batch::Seal(int64_t rows) {
  if (rows < 0 || rows > kMaxBatchRows) {
    return absl::InvalidArgumentError(absl::StrCat("A batch has up to 2^31 rows, not ", rows, "."));
  }
  rows_ = rows;
  for (int c = 0; c < schema_.size(); ++c) {
    const Column& column = schema_[c];
    const Cells& given = cells(c);
    const int64_t fixed = schema_.row_elements(c);
    TDB_RETURN_IF_ERROR(fixed < 0 ? MeasureRows(c) : CheckShape(column, given.shapes));
    const __int128_t expected = fixed < 0 ? ElementsBefore(c, rows) : __int128_t{rows} * fixed;
    if (column.holds_strings() ? expected + 1 != given.string_starts.size()
                               : expected * column.width != given.bytes.size()) {
      return Unfit(column, "does not have the ", rows, " rows of its batch");
    }
    if (column.holds_strings()) TDB_RETURN_IF_ERROR(CheckStrings(c));
  }
  uneven_bytes_.assign(uneven_.empty() ? 0 : rows + 1, 0);
  for (const int c : uneven_) AddSizes(c);
  return absl::OkStatus();
}

absl::Status Batch::MeasureRows(int c) {
  const Column& column = schema_[c];
  auto& [cells, rank, row_starts] = columns_[c];
  rank = cells.shapes.size() / std::max<int64_t>(rows_, 1);
  if (rank * rows_ != static_cast<int64_t>(cells.shapes.size())) {
    return Unfit(column, "lacks a shape for each of its rows");
  }
  row_starts.assign(1, 0);
  for (int64_t row = 0; row < rows_; ++row) {
    const auto shape = absl::MakeConstSpan(cells.shapes).subspan(row * rank, rank);
    TDB_RETURN_IF_ERROR(CheckShape(column, shape));
    const int64_t count = CountElements(shape, kMaxValueBytes / std::max(column.width, 1));
    if (count < 0) return TooLarge(column);
    row_starts.push_back(row_starts.back() + count);
    if (row_starts.back() > kMaxRows) return TooLarge(column);
  }
  return absl::OkStatus();
}

absl::Status Batch::CheckStrings(int c) const {
  const std::vector<int64_t>& starts = cells(c).string_starts;
  const int64_t size = cells(c).bytes.size();
  uint64_t signs = 0;  // Unlike std::is_sorted(), this is vectorized.
  for (size_t i = 1; i < starts.size(); ++i)
    signs |= starts[i] | (uint64_t(starts[i]) - starts[i - 1]);
  if (starts.front() != 0 || starts.back() != size || signs >> 63) {
    return Unfit(schema_[c], "has strings that do not divide its bytes");
  }
  for (int64_t row = 0; size > kMaxValueBytes && row < rows_; ++row) {
    if (BytesBefore(c, row + 1) - BytesBefore(c, row) > kMaxValueBytes) return TooLarge(schema_[c]);
  }
  return absl::OkStatus();
}

void Batch::AddSizes(int c) {
  int64_t* __restrict sizes = uneven_bytes_.data();
  const int64_t rows = rows_;
  if (HoldsOneString(c)) {
    const int64_t* __restrict starts = cells(c).string_starts.data();
    for (int64_t row = 0; row <= rows; ++row) sizes[row] += starts[row] + kInteger * row;
    return;
  }
  const int64_t for_element = schema_[c].holds_strings() ? kInteger : 0;
  const int64_t for_row = schema_.row_elements(c) < 0 ? kInteger * (1 + rank(c)) : 0;
  for (int64_t row = 0; row <= rows; ++row) {
    sizes[row] += BytesBefore(c, row) + for_element * ElementsBefore(c, row) + for_row * row;
  }
}

int64_t Batch::EndOf(int64_t begin, int64_t size, int64_t limit) const {
  int64_t low = begin + 1, high = std::min(limit, rows_);
  const int64_t wanted = low < high ? SizeBefore(begin) + size : 0;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    SizeBefore(middle) < wanted ? low = middle + 1 : high = middle;
  }
  return low;
}

template <typename Put>
void Batch::Spell(int c, int64_t row, Put put) const {
  const Cells& given = cells(c);
  const auto put_with_size = [&put](const void* data, int64_t size) {
    put(&size, kInteger);
    put(data, size);
  };
  if (schema_.row_elements(c) < 0) {
    put_with_size(given.shapes.data() + row * rank(c), kInteger * rank(c));
  }
  const int64_t begin = ElementsBefore(c, row), end = ElementsBefore(c, row + 1);
  if (const int64_t width = schema_[c].width) {
    return put(given.bytes.data() + begin * width, (end - begin) * width);
  }
  for (const int64_t *start = &given.string_starts[begin], *last = start + (end - begin);
       start < last; ++start) {
    put_with_size(given.bytes.data() + start[0], start[1] - start[0]);
  }
}

void Batch::Scatter(int c, int64_t begin, absl::Span<char*> places) const {
  const int64_t row_bytes = schema_.row_elements(c) * schema_[c].width;
  if (row_bytes == 4) return ScatterAs<4>(cells(c).bytes.data() + 4 * begin, places);
  if (row_bytes == 8) return ScatterAs<8>(cells(c).bytes.data() + 8 * begin, places);
  if (HoldsOneString(c)) {
    return ScatterStrings(cells(c).bytes.data(), &cells(c).string_starts[begin], places);
  }
  for (char*& place : places) {
    char* next = place;
    Spell(c, begin++, [&next](const void* data, int64_t size) {
      CopyBytes(next, static_cast<const char*>(data), size);
      next += size;
    });
    place = next;
  }
}

uint32_t Batch::Digest(uint32_t digest, Executor& executor) const {
  const int64_t pieces = std::min(rows_, SizeBefore(rows_) / kThreadBytes);
  if (pieces <= 1) return DigestOf(0, rows_, digest);
  const auto start = [&](int64_t piece) { return rows_ * piece / pieces; };
  std::vector<uint32_t> digests(pieces);
  ParallelFor(executor, pieces, pieces, [&](int64_t piece) {
    digests[piece] = DigestOf(start(piece), start(piece + 1), 0);
    return absl::OkStatus();
  }).IgnoreError();
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t size = SizeBefore(start(piece + 1)) - SizeBefore(start(piece));
    digest = JoinCrc32c(digest, digests[piece], size);
  }
  return digest;
}

uint32_t Batch::DigestOf(int64_t first, int64_t last, uint32_t digest) const {
  std::string spelled;
  std::vector<char*> places;
  for (int64_t begin = first, end = 0; begin < last; begin = end) {
    end = EndOf(begin, kSpelledBytes, std::min(last, begin + kSpelledBytes));
    if (end - begin < kMinSpelledRows) {
      end = begin + 1;
      for (int c = 0; c < schema_.size(); ++c) {
        Spell(c, begin, [&digest](const void* data, int64_t size) {
          digest = Crc32c(absl::string_view(static_cast<const char*>(data), size), digest);
        });
      }
      continue;
    }
    --end;  // The last row may be of any size.
    const int64_t start = SizeBefore(begin);
    spelled.resize(SizeBefore(end) - start);
    places.clear();
    for (int64_t row = begin; row < end; ++row) places.push_back(&spelled[SizeBefore(row) - start]);
    for (int c = 0; c < schema_.size(); ++c) Scatter(c, begin, absl::MakeSpan(places));
    digest = Crc32c(spelled, digest);
  }
  return digest;
}

}  // namespace tf_databuf
