#include "kernels/core/buffer/slots.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "kernels/core/buffer/interleave.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

using ::tensorflow::tstring;

constexpr size_t kSlabBytes = 4 << 20;

// Gather asks for a record in two steps: its first byte early, so that the slow lookups of many
// pages overlap, and then up to kPrefetchBytes. The hardware streams the rest.
constexpr size_t kPageLookupRows = 24;
constexpr size_t kPrefetchRows = 6;
constexpr size_t kPrefetchBytes = 1024;
constexpr size_t kCacheLineBytes = 64;

// An empty tensor's data is null, which memcpy must not get.
void CopyIfAny(const char* from, size_t count, char* to) {
  if (count > 0) std::memcpy(to, from, count);
}

}  // namespace

Slots::Slots(std::vector<ColumnWidth> columns, int64_t capacity) : columns_(std::move(columns)) {
  for (const ColumnWidth& column : columns_) {
    starts_.push_back(column.is_string ? strings_per_row_ : record_bytes_);
    record_bytes_ += column.bytes();
    strings_per_row_ += column.strings();
  }
  rows_per_slab_ =
      std::clamp<int64_t>(kSlabBytes / std::max<size_t>(record_bytes_, 1), 1, capacity);
}

absl::Status Slots::Reserve(int64_t count) {
  if (count <= reserved_) return absl::OkStatus();
  const size_t needed = (count + rows_per_slab_ - 1) / rows_per_slab_;
  std::vector<Pages> added;
  for (size_t i = slabs_.size(); i < needed; ++i) {
    // The first slab has small pages, so that a small buffer stays small.
    TDB_ASSIGN_OR_RETURN(Pages slab,
                         Pages::Allocate(rows_per_slab_ * record_bytes_, /*huge_pages=*/i > 0));
    added.push_back(std::move(slab));
  }
  std::move(added.begin(), added.end(), std::back_inserter(slabs_));
  strings_.resize(count * strings_per_row_);
  reserved_ = count;
  return absl::OkStatus();
}

void Slots::Store(int64_t slot, InputColumns columns, int64_t row) {
  char* const record = Record(slot);
  for (size_t c = 0; c < columns_.size(); ++c) {
    const ColumnWidth& width = columns_[c];
    if (width.is_string) {
      StoreStrings(static_cast<const tstring*>(columns[c]) + row * width.count, width.count,
                   slot * strings_per_row_ + starts_[c]);
    } else {
      CopyIfAny(static_cast<const char*>(columns[c]) + row * width.bytes(), width.bytes(),
                record + starts_[c]);
    }
  }
}

void Slots::Gather(absl::Span<const int64_t> slots, OutputColumns columns) const {
  size_t gathered_bytes = 0;
  for (size_t c = 0; c < columns_.size(); ++c)
    gathered_bytes += columns[c] ? columns_[c].bytes() : 0;
  const size_t prefetch_bytes = std::min(gathered_bytes, kPrefetchBytes);
  const auto is_row = [&](size_t row) { return row < slots.size() && slots[row] != kPadding; };
  for (size_t row = 0; row < slots.size(); ++row) {
    if (is_row(row + kPageLookupRows)) __builtin_prefetch(Record(slots[row + kPageLookupRows]));
    if (is_row(row + kPrefetchRows)) {
      const char* ahead = Record(slots[row + kPrefetchRows]);
      for (size_t at = 0; at < prefetch_bytes; at += kCacheLineBytes)
        __builtin_prefetch(ahead + at);
      __builtin_prefetch(ahead + prefetch_bytes);
    }
    const char* const record = is_row(row) ? Record(slots[row]) : nullptr;
    for (size_t c = 0; c < columns_.size(); ++c) {
      if (columns[c] == nullptr) continue;
      const ColumnWidth& width = columns_[c];
      if (width.is_string) {
        tstring* const to = static_cast<tstring*>(columns[c]) + row * width.count;
        if (record) {
          LoadStrings(slots[row] * strings_per_row_ + starts_[c], width.count, to);
        } else {
          std::fill_n(to, width.count, tstring());
        }
      } else {
        char* const to = static_cast<char*>(columns[c]) + row * width.bytes();
        if (record) {
          std::memcpy(to, record + starts_[c], width.bytes());
        } else {
          std::memset(to, 0, width.bytes());
        }
      }
    }
  }
}

void Slots::GatherStacks(absl::Span<const int64_t> slots, int64_t depth, size_t column,
                         absl::Span<void* const> to, Executor* threads) const {
  const ColumnWidth& width = columns_[column];
  if (width.count == 0) return;
  const size_t stack_bytes = depth * (width.bytes() + width.strings() * sizeof(tstring));
  std::vector<void*> stacks(slots.size() / depth);
  for (size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] = static_cast<char*>(to[i % to.size()]) + i / to.size() * stack_bytes;
  }
  if (width.is_string) {
    for (size_t i = 0; i < slots.size(); ++i) {
      LoadStrings(slots[i] * strings_per_row_ + starts_[column], width.count,
                  static_cast<tstring*>(stacks[i / depth]) + i % depth, depth);
    }
    return;
  }
  std::vector<const char*> frames(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) frames[i] = Values(slots[i], column);
  Interleave(frames, depth, width.count, width.value_bytes, stacks, threads);
}

void Slots::Export(int64_t slot, OutputRecords to, int64_t row) const {
  CopyIfAny(Record(slot), record_bytes_, to.bytes + row * record_bytes_);
  LoadStrings(slot * strings_per_row_, strings_per_row_, to.strings + row * strings_per_row_);
}

void Slots::Import(int64_t slot, InputRecords from, int64_t row) {
  CopyIfAny(from.bytes + row * record_bytes_, record_bytes_, Record(slot));
  StoreStrings(from.strings + row * strings_per_row_, strings_per_row_, slot * strings_per_row_);
}

void Slots::StoreStrings(const tstring* from, size_t count, size_t first) {
  for (size_t i = 0; i < count; ++i) {
    std::string& held = strings_[first + i];
    string_bytes_ += static_cast<int64_t>(from[i].size()) - static_cast<int64_t>(held.size());
    // Assigning would keep the memory of the longest string that the slot ever held.
    std::string(from[i].data(), from[i].size()).swap(held);
  }
}

void Slots::LoadStrings(size_t first, size_t count, tstring* to, size_t stride) const {
  for (size_t i = 0; i < count; ++i) {
    const std::string& value = strings_[first + i];
    to[i * stride].assign(value.data(), value.size());
  }
}

}  // namespace tf_databuf
