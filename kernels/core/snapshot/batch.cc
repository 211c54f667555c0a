#include "kernels/core/snapshot/batch.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "kernels/core/crc32c.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kInteger = sizeof(int64_t);

// Small rows are spelled out this much at a time, which stays in the processor's cache.
constexpr int64_t kSpelledBytes = 64 << 10;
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
  if (starts.front() != 0 || starts.back() != size ||
      !std::is_sorted(starts.begin(), starts.end())) {
    return Unfit(schema_[c], "has strings that do not divide its bytes");
  }
  for (int64_t row = 0; size > kMaxValueBytes && row < rows_; ++row) {
    if (BytesBefore(c, row + 1) - BytesBefore(c, row) > kMaxValueBytes) return TooLarge(schema_[c]);
  }
  return absl::OkStatus();
}

int64_t Batch::SizeBefore(int64_t row) const {
  int64_t size = row * even_bytes_;
  for (const int c : uneven_) {
    size += BytesBefore(c, row);
    if (schema_[c].holds_strings()) size += kInteger * ElementsBefore(c, row);
    if (schema_.row_elements(c) < 0) size += kInteger * (1 + rank(c)) * row;
  }
  return size;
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
  for (char*& place : places) {
    char* next = place;
    Spell(c, begin++, [&next](const void* data, int64_t size) {
      if (size > 0) std::memcpy(next, data, size);
      next += size;
    });
    place = next;
  }
}

uint32_t Batch::Digest(uint32_t digest) const {
  std::string spelled;
  std::vector<char*> places;
  for (int64_t begin = 0, end = 0; begin < rows_; begin = end) {
    end = EndOf(begin, kSpelledBytes, begin + kSpelledBytes);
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
