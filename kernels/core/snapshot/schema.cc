#include "kernels/core/snapshot/schema.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

bool WithinLimits(const Column& column) {
  if (column.width < 0 || column.width > 16) return false;
  if (!column.shape) return true;
  std::vector<int64_t> known = *column.shape;
  std::replace(known.begin(), known.end(), int64_t{-1}, int64_t{1});
  return known.size() <= kMaxRank &&
         CountElements(known, kMaxValueBytes / std::max(column.width, 1)) >= 0;
}

}  // namespace

bool Column::Admits(absl::Span<const int64_t> row_shape) const {
  if (!shape) return row_shape.size() <= kMaxRank;
  return std::equal(
      shape->begin(), shape->end(), row_shape.begin(), row_shape.end(),
      [](int64_t declared, int64_t size) { return declared < 0 || declared == size; });
}

absl::StatusOr<Schema> Schema::Create(std::vector<Column> columns) {
  if (columns.size() > kMaxColumns) {
    return absl::InvalidArgumentError(absl::StrCat("A snapshot holds at most ", kMaxColumns,
                                                   " columns, not ", columns.size(), "."));
  }
  Schema schema;
  for (const Column& column : columns) {
    if (!WithinLimits(column)) {
      return absl::InvalidArgumentError(
          absl::StrCat("Column \"", column.name, "\" is beyond a snapshot's limits of ", kMaxRank,
                       " dimensions and ", kMaxValueBytes >> 30, " GiB a row."));
    }
    const int64_t elements = column.shape ? CountElements(*column.shape, kMaxValueBytes) : -1;
    const auto number = [&schema](bool present) { return present ? schema.num_chunks_++ : -1; };
    schema.row_elements_.push_back(elements);
    schema.chunks_.push_back(
        {number(elements < 0), number(elements < 0), number(column.holds_strings()), number(true)});
  }
  schema.columns_ = std::move(columns);
  return schema;
}

int Schema::width(int column, Stream stream) const {
  return stream == kValues ? std::max(columns_[column].width, 1) : sizeof(int64_t);
}

bool Schema::Matches(const Schema& other) const {
  return std::equal(columns_.begin(), columns_.end(), other.columns_.begin(), other.columns_.end(),
                    [](const Column& a, const Column& b) {
                      return a.dtype == b.dtype && a.width == b.width && a.shape == b.shape;
                    });
}

std::string Schema::ToString() const {
  return absl::StrJoin(columns_, ", ", [](std::string* out, const Column& column) {
    absl::StrAppend(out, column.name, column.name.empty() ? "" : ": ", column.dtype,
                    column.shape ? FormatShape(*column.shape) : "[...]");
  });
}

int64_t CountElements(absl::Span<const int64_t> dims, int64_t limit) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : dims) {
    empty |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(count, size, &count)) || count > limit) {
      return -1;
    }
  }
  return empty ? 0 : count;
}

std::string FormatShape(absl::Span<const int64_t> dims) {
  const auto format = [](std::string* out, int64_t size) {
    absl::StrAppend(out, size < 0 ? "?" : absl::StrCat(size));
  };
  return absl::StrCat("[", absl::StrJoin(dims, ",", format), "]");
}

}  // namespace tf_databuf
