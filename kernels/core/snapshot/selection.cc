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

// To GCC a function that only prefetches has no effect, and it drops the calls that it has not
// inlined by then.
[[gnu::flatten]] inline void AskFor(const Chunk& chunk, int64_t begin, int64_t count) {
  chunk.Prefetch(begin, count);
  asm volatile("");
}

bool VisitPlainRow(const Chunk& ends, const Chunk& values, int64_t row, int64_t begin,
                   int64_t count, int64_t number, StringVisitor visit) {
  const int64_t first = Start(ends, begin), last = Start(ends, begin + count);
  std::string scratch;
  absl::string_view bytes;
  if (first < 0 || first > last || last > values.count() ||
      !values.ViewRow(row, first, last - first, &scratch, &bytes)) {
    return false;
  }
  for (int64_t i = 0, start = first; i < count; ++i) {
    const int64_t end = ends.Integer(begin + i);
    if (end < start || end > last) return false;
    visit(number + i, bytes.substr(start - first, end - start));
    start = end;
  }
  return true;
}

// Visits the strings [begin, begin + count) that make up `row`, numbered from `number` on. False if
// they are malformed.
inline bool VisitRow(const Chunk& ends, const Chunk& values, int64_t row, int64_t begin,
                     int64_t count, int64_t number, StringVisitor visit) {
  if (!ends.holds_codes()) return VisitPlainRow(ends, values, row, begin, count, number, visit);
  for (int64_t i = 0; i < count; ++i) {
    absl::string_view entry;
    if (!values.ViewEntry(ends.Code(begin + i), &entry)) return false;
    visit(number + i, entry);
  }
  return true;
}

}  // namespace

absl::Status CopyInParallel(Executor& executor, int64_t rows, int64_t bytes,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> work) {
  // Waking a thread costs about as much as copying a piece of this size.
  constexpr int64_t kPieceBytes = 256 << 10;
  const int64_t pieces = std::min(rows, bytes / kPieceBytes);
  if (pieces <= 1) return rows == 0 ? absl::OkStatus() : work(0, rows);
  const int64_t step = (rows + pieces - 1) / pieces;
  return ParallelFor(
      executor.ForComputing(), (rows + step - 1) / step, pieces / 2,
      [&](int64_t piece) { return work(piece * step, std::min(rows, (piece + 1) * step)); });
}

ColumnMap::ColumnMap(const std::string& folder, const Schema& schema, absl::Span<const int> columns)
    : folder_(folder), entries_(columns.size()) {
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i] < 0) continue;
    entries_[i] = {&schema[columns[i]], schema.row_elements(columns[i])};
    for (const Stream stream : {kShapes, kRowEnds, kStringEnds, kValues}) {
      entries_[i].chunks[stream] = schema.chunk(columns[i], stream);
    }
  }
}

template <typename Work>
absl::Status Selection::ForEachRun(int column, int64_t begin, int64_t end, Work work) const {
  constexpr int kLookAhead = 256;
  const Stream first_read = (*schema_)[column].holds_strings() ? kStringEnds : kValues;
  const int64_t elements = schema_->row_elements(column);
  const std::vector<Run>& runs = runs_of(column);
  auto run = std::partition_point(runs.begin(), runs.end(), [begin](const Run& run) {
    return run.position + run.count <= begin;
  });
  auto asked = run;
  for (int64_t position = begin; position < end; ++run) {
    // Shuffled rows each miss the cache, and asking early lets the misses overlap.
    for (; asked != runs.end() && asked - run < kLookAhead; ++asked) {
      AskFor(asked->chunk(column, first_read), asked->first * elements, elements);
    }
    const int64_t count = std::min(end, run->position + run->count) - position;
    if (!work(*run, run->first + position - run->position, count, position)) {
      return Malformed(*run->map, *run->block, column);
    }
    position += count;
  }
  return absl::OkStatus();
}

// A loop with nothing else in it lets the processor wait for many rows at once.
template <typename T>
bool Selection::CopyScalars(int column, char* out) const {
  const std::vector<Run>& runs = runs_of(column);
  for (const Run& run : runs) AskFor(run.chunk(column, kValues), run.first, 1);
  for (const Run& run : runs) {
    const Chunk& values = run.chunk(column, kValues);
    if (values.compressed_by_row()) return false;
    for (int32_t i = 0; i < run.count; ++i, out += sizeof(T)) {
      const T value = values.Integer(run.first + i);
      std::memcpy(out, &value, sizeof(T));
    }
  }
  return true;
}

absl::Status Selection::CopyFixed(int column, char* out, Executor& executor) const {
  const int width = (*schema_)[column].width;
  const int64_t elements = schema_->row_elements(column), row_bytes = elements * width;
  if (elements == 1 && is_scattered(column)) {
    if (width == 4 && CopyScalars<uint32_t>(column, out)) return absl::OkStatus();
    if (width == 8 && CopyScalars<uint64_t>(column, out)) return absl::OkStatus();
  }
  const auto copy = [=](const Run& run, int64_t first, int64_t count, int64_t position) {
    const Chunk& values = run.chunk(column, kValues);
    char* target = out + position * row_bytes;
    if (values.compressed_by_row()) {
      for (int64_t row = first; row < first + count; ++row, target += row_bytes) {
        if (!values.CopyRow(row, row * elements, elements, width, target)) return false;
      }
    } else if (count * elements == 1 && (width == 4 || width == 8)) {
      const int64_t bits = values.Integer(first);
      width == 4 ? std::memcpy(target, &bits, 4) : std::memcpy(target, &bits, 8);
    } else {
      values.Copy(first * elements, count * elements, width, target);
    }
    return true;
  };
  return CopyInParallel(executor, size_, size_ * row_bytes, [&](int64_t begin, int64_t end) {
    return ForEachRun(column, begin, end, copy);
  });
}

// A code leads to an entry's ends, and those to its bytes. Taking each step for all rows lets their
// cache misses overlap. False, with nothing visited, unless all are sound entries of dictionaries.
bool Selection::VisitEntries(int column, StringVisitor visit) const {
  const std::vector<Run>& runs = runs_of(column);
  for (const Run& run : runs) {
    const Chunk& codes = run.chunk(column, kStringEnds);
    if (!codes.holds_codes()) return false;
    AskFor(codes, run.first, 1);
  }
  std::vector<absl::string_view> strings(size_);
  absl::string_view* next = strings.data();
  for (const Run& run : runs) {
    const Chunk &codes = run.chunk(column, kStringEnds), &entries = run.chunk(column, kValues);
    for (int32_t row = run.first; row < run.first + run.count; ++row, ++next) {
      if (!entries.ViewEntry(codes.Code(row), next)) return false;
      __builtin_prefetch(next->data());
    }
  }
  for (int64_t i = 0; i < size_; ++i) visit(i, strings[i]);
  return true;
}

absl::Status Selection::VisitFixed(int column, StringVisitor visit, Executor& executor) const {
  const int64_t elements = schema_->row_elements(column);
  if (elements == 1 && is_scattered(column) && VisitEntries(column, visit)) return absl::OkStatus();
  const auto work = [=](const Run& run, int64_t first, int64_t count, int64_t position) {
    const Chunk &ends = run.chunk(column, kStringEnds), &values = run.chunk(column, kValues);
    for (int64_t row = first; row < first + count; ++row, ++position) {
      if (!VisitRow(ends, values, row, row * elements, elements, position * elements, visit)) {
        return false;
      }
    }
    return true;
  };
  return CopyInParallel(
      executor, size_, size_ * elements * kTypicalStringBytes,
      [&](int64_t begin, int64_t end) { return ForEachRun(column, begin, end, work); });
}

absl::StatusOr<SelectedColumn> Selection::Open(int column) const {
  const Column& wanted = (*schema_)[column];
  SelectedColumn selected(*this, column);
  selected.places_.reserve(size_);
  selected.shapes_.Reserve(size_, wanted.shape ? wanted.shape->size() : 1);
  std::vector<int64_t> shape;
  for (const Run& run : runs_of(column)) {
    const Column& declared = *(*run.map)[column].declared;
    const int64_t fixed = (*run.map)[column].row_elements;
    for (int64_t row = run.first; row < run.first + run.count; ++row) {
      if (fixed >= 0) {
        selected.shapes_.Add(*declared.shape);
        selected.places_.push_back({run.map, run.block, row, row * fixed, fixed});
        continue;
      }
      const Chunk& dims = run.chunk(column, kShapes);
      const int64_t stride = dims.count() / run.block->rows;
      shape.clear();
      for (int64_t i = 0; i < stride; ++i) shape.push_back(dims.Integer(row * stride + i));
      while (!shape.empty() && shape.back() == -1) shape.pop_back();
      const int64_t count = CountElements(shape, kMaxValueBytes);
      const Chunk& ends = run.chunk(column, kRowEnds);
      const Chunk& elements = run.chunk(column, wanted.holds_strings() ? kStringEnds : kValues);
      const int64_t begin = Start(ends, row);
      if (count < 0 || !declared.Admits(shape) || begin < 0 || begin > elements.count() - count ||
          ends.Integer(row) != begin + count) {
        return Malformed(*run.map, *run.block, column);
      }
      AskFor(elements, begin, count);
      selected.shapes_.Add(shape);
      selected.places_.push_back({run.map, run.block, row, begin, count});
    }
  }
  return selected;
}

absl::Status Selection::CopyLengths(int column, int64_t* out) const {
  const std::vector<Run>& runs = runs_of(column);
  for (const Run& run : runs) {
    const ColumnMap::Entry& stored = (*run.map)[column];
    if (stored.row_elements >= 0) continue;
    AskFor(run.chunk(column, kShapes), run.first * stored.declared->shape->size(), 1);
  }
  for (const Run& run : runs) {
    const std::vector<int64_t>& shape = *(*run.map)[column].declared->shape;
    if (shape[0] >= 0) {
      out = std::fill_n(out, run.count, shape[0]);
      continue;
    }
    const Chunk& dims = run.chunk(column, kShapes);
    const int64_t rank = shape.size();
    bool is_sound = dims.count() == run.block->rows * rank;
    for (int64_t row = run.first; is_sound && row < run.first + run.count; ++row, ++out) {
      *out = dims.Integer(row * rank);
      is_sound = *out >= 0 && *out <= kMaxValueBytes;
    }
    if (!is_sound) return Malformed(*run.map, *run.block, column);
  }
  return absl::OkStatus();
}

absl::Status Selection::CheckFiles() const {
  const MappedFile* last = nullptr;
  for (const std::vector<Run>& strand : runs_) {
    for (const Run& run : strand) {
      const MappedFile* mapping = run.block->mapping;
      if (mapping != nullptr && std::exchange(last, mapping) != mapping && mapping->faulted()) {
        return CutShortError(run.map->folder(), *run.block->file);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Selection::Malformed(const ColumnMap& map, const LoadedBlock& block,
                                  int column) const {
  TDB_RETURN_IF_ERROR(CheckFiles());
  return DamageError(map.folder(), absl::StrCat(*block.file, " holds a malformed row of column \"",
                                                map[column].declared->name, "\""));
}

absl::Status SelectedColumn::Copy(int64_t i, char* out) const {
  const Place& place = places_[i];
  const ColumnMap::Entry& stored = (*place.map)[column_];
  const Chunk& values = place.block->chunks[stored.chunks[kValues]];
  return values.CopyRow(place.row, place.begin, place.count, stored.declared->width, out)
             ? absl::OkStatus()
             : selection_->Malformed(*place.map, *place.block, column_);
}

absl::Status SelectedColumn::CopyPart(int64_t i, int64_t first, int64_t count,
                                      absl::FunctionRef<std::string&()> whole, char* out) const {
  const Place& place = places_[i];
  if (count == place.count) return Copy(i, out);
  const ColumnMap::Entry& stored = (*place.map)[column_];
  const Chunk& values = place.block->chunks[stored.chunks[kValues]];
  const int width = stored.declared->width;
  if (!values.compressed_by_row()) {
    values.Copy(place.begin + first, count, width, out);
    return absl::OkStatus();
  }
  std::string& row = whole();
  if (row.empty()) {
    std::string copy(place.count * width, '\0');
    TDB_RETURN_IF_ERROR(Copy(i, copy.data()));
    row = std::move(copy);
  }
  row.copy(out, count * width, first * width);
  return absl::OkStatus();
}

absl::Status SelectedColumn::VisitStrings(int64_t i, StringVisitor visit) const {
  const Place& place = places_[i];
  const ColumnMap::Entry& stored = (*place.map)[column_];
  const Chunk& ends = place.block->chunks[stored.chunks[kStringEnds]];
  const Chunk& values = place.block->chunks[stored.chunks[kValues]];
  return VisitRow(ends, values, place.row, place.begin, place.count, 0, visit)
             ? absl::OkStatus()
             : selection_->Malformed(*place.map, *place.block, column_);
}

}  // namespace tf_databuf
