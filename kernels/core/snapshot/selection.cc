#include "kernels/core/snapshot/selection.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// The start of item `i`, and the end of the one before it.
int64_t Start(const Chunk& ends, int64_t i) { return i == 0 ? 0 : ends.Integer(i - 1); }

}  // namespace

absl::Status CopyInParallel(Executor& executor, int64_t rows, int64_t bytes,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> work) {
  // Waking a thread costs about as much as copying a piece of this size.
  constexpr int64_t kPieceBytes = 256 << 10;
  const int64_t pieces = std::min(rows, bytes / kPieceBytes);
  if (pieces <= 1) return rows == 0 ? absl::OkStatus() : work(0, rows);
  const int64_t step = (rows + pieces - 1) / pieces;
  return ParallelFor(executor, (rows + step - 1) / step, pieces / 2, [&](int64_t piece) {
    return work(piece * step, std::min(rows, (piece + 1) * step));
  });
}

absl::Status Selection::CopyFixed(int column, char* out, Executor& executor) const {
  const int64_t bytes = size_ * schema_->row_elements(column) * (*schema_)[column].width;
  return CopyInParallel(executor, size_, bytes, [&](int64_t begin, int64_t end) {
    return CopyFixedRange(column, begin, end, out);
  });
}

absl::Status Selection::CopyFixedRange(int column, int64_t begin, int64_t end, char* out) const {
  constexpr int kLookAhead = 32;
  const int number = schema_->chunk(column, kValues), width = (*schema_)[column].width;
  const int64_t elements = schema_->row_elements(column), row_bytes = elements * width;
  auto run = std::partition_point(runs_.begin(), runs_.end(), [begin](const Run& run) {
    return run.position + run.count <= begin;
  });
  auto asked = run;
  for (int64_t position = begin; position < end; ++run) {
    // Shuffled rows each miss the cache, and asking early lets the misses overlap.
    for (; asked != runs_.end() && asked - run < kLookAhead; ++asked) {
      asked->block->chunks[number].Prefetch(asked->first * elements, elements);
    }
    const Chunk& values = run->block->chunks[number];
    const int64_t first = run->first + position - run->position;
    const int64_t count = std::min(end, run->position + run->count) - position;
    char* target = out + position * row_bytes;
    if (count * elements == 1 && (width == 4 || width == 8) && !values.compressed_by_row()) {
      const int64_t bits = values.Integer(first);
      width == 4 ? std::memcpy(target, &bits, 4) : std::memcpy(target, &bits, 8);
    } else if (!values.compressed_by_row()) {
      values.Copy(first * elements, count * elements, width, target);
    } else {
      for (int64_t row = first; row < first + count; ++row, target += row_bytes) {
        if (!values.CopyRow(row, row * elements, elements, width, target)) {
          return Malformed(*run->block, column);
        }
      }
    }
    position += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<SelectedColumn> Selection::Open(int column, bool shapes_only) const {
  const Column& declared = (*schema_)[column];
  const int64_t fixed = schema_->row_elements(column);
  const int elements = schema_->chunk(column, declared.holds_strings() ? kStringEnds : kValues);
  SelectedColumn selected(*this, column);
  selected.places_.reserve(size_);
  selected.shapes_.Reserve(size_, declared.shape ? declared.shape->size() : 1);
  std::vector<int64_t> shape;
  for (const Run& run : runs_) {
    const std::vector<Chunk>& chunks = run.block->chunks;
    for (int64_t row = run.first; row < run.first + run.count; ++row) {
      if (fixed >= 0) {
        selected.shapes_.Add(*declared.shape);
        selected.places_.push_back({run.block, row, row * fixed, fixed});
        continue;
      }
      const Chunk& dims = chunks[schema_->chunk(column, kShapes)];
      const int64_t stride = dims.count() / run.block->rows;
      shape.clear();
      for (int64_t i = 0; i < stride; ++i) shape.push_back(dims.Integer(row * stride + i));
      while (!shape.empty() && shape.back() == -1) shape.pop_back();
      const int64_t count = CountElements(shape, kMaxValueBytes);
      if (count < 0 || !declared.Admits(shape)) return Malformed(*run.block, column);
      selected.shapes_.Add(shape);
      if (shapes_only) continue;

      const Chunk& ends = chunks[schema_->chunk(column, kRowEnds)];
      const int64_t begin = Start(ends, row);
      if (begin < 0 || begin > chunks[elements].count() - count ||
          ends.Integer(row) != begin + count) {
        return Malformed(*run.block, column);
      }
      chunks[elements].Prefetch(begin, count);
      selected.places_.push_back({run.block, row, begin, count});
    }
  }
  return selected;
}

absl::Status Selection::CheckFiles() const {
  const MappedFile* last = nullptr;
  for (const Run& run : runs_) {
    const MappedFile* mapping = run.block->mapping;
    if (mapping != nullptr && std::exchange(last, mapping) != mapping && mapping->faulted()) {
      return DamageError(
          *folder_,
          absl::StrCat(*run.block->file, " was cut short, or its disk failed, while it was read"));
    }
  }
  return absl::OkStatus();
}

absl::Status Selection::Malformed(const LoadedBlock& block, int column) const {
  TDB_RETURN_IF_ERROR(CheckFiles());
  return DamageError(*folder_, absl::StrCat(*block.file, " holds a malformed row of column \"",
                                            (*schema_)[column].name, "\""));
}

absl::Status SelectedColumn::Copy(int64_t i, char* out) const {
  const Schema& schema = selection_->schema();
  const Place& place = places_[i];
  const Chunk& values = place.block->chunks[schema.chunk(column_, kValues)];
  return values.CopyRow(place.row, place.begin, place.count, schema[column_].width, out)
             ? absl::OkStatus()
             : selection_->Malformed(*place.block, column_);
}

absl::Status SelectedColumn::VisitStrings(
    int64_t i, absl::FunctionRef<void(int64_t, absl::string_view)> visit) const {
  const Schema& schema = selection_->schema();
  const Place& place = places_[i];
  const Chunk& ends = place.block->chunks[schema.chunk(column_, kStringEnds)];
  const Chunk& values = place.block->chunks[schema.chunk(column_, kValues)];
  const int64_t first = Start(ends, place.begin), last = Start(ends, place.begin + place.count);
  std::string scratch;
  absl::string_view bytes;
  if (first < 0 || first > last || last > values.count() ||
      !values.ViewRow(place.row, first, last - first, &scratch, &bytes)) {
    return selection_->Malformed(*place.block, column_);
  }
  for (int64_t number = 0, begin = first; number < place.count; ++number) {
    const int64_t end = ends.Integer(place.begin + number);
    if (end < begin || end > last) return selection_->Malformed(*place.block, column_);
    visit(number, bytes.substr(begin - first, end - begin));
    begin = end;
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
