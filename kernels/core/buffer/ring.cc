#include "kernels/core/buffer/ring.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

using ::tensorflow::tstring;

constexpr size_t kChunkBytes = 4 << 20;

// Gather asks for a record in two steps: its first byte early, so that the slow lookups of many
// pages overlap, and then up to kPrefetchBytes. The hardware streams the rest.
constexpr size_t kPageLookupRows = 24;
constexpr size_t kPrefetchRows = 6;
constexpr size_t kPrefetchBytes = 1024;
constexpr size_t kCacheLineBytes = 64;

size_t TotalWidth(const std::vector<ColumnWidth>& columns, bool of_strings) {
  size_t total = 0;
  for (const ColumnWidth& column : columns) {
    if (column.is_string == of_strings) total += column.count;
  }
  return total;
}

// An empty tensor's data is null, which memcpy must not get.
void CopyBytes(const char* from, size_t count, char* to) {
  if (count > 0) std::memcpy(to, from, count);
}

}  // namespace

Ring::Ring(std::vector<ColumnWidth> columns, int64_t capacity)
    : columns_(std::move(columns)),
      capacity_(capacity),
      record_bytes_(TotalWidth(columns_, /*of_strings=*/false)),
      strings_per_row_(TotalWidth(columns_, /*of_strings=*/true)),
      rows_per_chunk_(
          std::clamp<int64_t>(kChunkBytes / std::max<size_t>(record_bytes_, 1), 1, capacity)) {}

absl::Status Ring::Append(InputColumns columns, int64_t rows) {
  const int64_t kept = std::min(rows, capacity_);
  const int64_t new_size = std::min(size() + kept, capacity_);
  TDB_RETURN_IF_ERROR(Resize(new_size));

  int64_t slot = SlotOf(size());
  for (int64_t row = rows - kept; row < rows; ++row, slot = Wrap(slot + 1)) {
    char* record = Record(slot);
    size_t string = slot * strings_per_row_;
    for (size_t c = 0; c < columns_.size(); ++c) {
      const auto [count, is_string] = columns_[c];
      if (is_string) {
        StoreStrings(static_cast<const tstring*>(columns[c]) + row * count, count, string);
        string += count;
      } else {
        CopyBytes(static_cast<const char*>(columns[c]) + row * count, count, record);
        record += count;
      }
    }
  }
  position_ = {new_size, position_.next_id + rows, new_size == capacity_ ? slot : 0};
  return absl::OkStatus();
}

void Ring::Gather(absl::Span<const int64_t> indices, OutputColumns columns) const {
  const size_t prefetch_bytes = std::min(record_bytes_, kPrefetchBytes);
  for (size_t row = 0; row < indices.size(); ++row) {
    if (row + kPageLookupRows < indices.size()) {
      __builtin_prefetch(Record(SlotOf(indices[row + kPageLookupRows])));
    }
    if (row + kPrefetchRows < indices.size()) {
      const char* ahead = Record(SlotOf(indices[row + kPrefetchRows]));
      for (size_t at = 0; at < prefetch_bytes; at += kCacheLineBytes)
        __builtin_prefetch(ahead + at);
      __builtin_prefetch(ahead + prefetch_bytes);
    }
    const int64_t slot = SlotOf(indices[row]);
    const char* record = Record(slot);
    size_t string = slot * strings_per_row_;
    for (size_t c = 0; c < columns_.size(); ++c) {
      const auto [count, is_string] = columns_[c];
      if (is_string) {
        LoadStrings(string, count, static_cast<tstring*>(columns[c]) + row * count);
        string += count;
      } else {
        CopyBytes(record, count, static_cast<char*>(columns[c]) + row * count);
        record += count;
      }
    }
  }
}

void Ring::Clear() {
  position_ = {0, position_.next_id, 0};
  chunks_.clear();
  strings_ = std::deque<std::string>();
}

void Ring::Export(char* records, tstring* strings) const {
  for (int64_t index = 0; index < size(); ++index) {
    const int64_t slot = SlotOf(index);
    CopyBytes(Record(slot), record_bytes_, records + index * record_bytes_);
    LoadStrings(slot * strings_per_row_, strings_per_row_, strings + index * strings_per_row_);
  }
}

absl::Status Ring::Import(const Position& from, const char* records, const tstring* strings) {
  const int64_t kept = std::min(from.size, capacity_);
  TDB_RETURN_IF_ERROR(Resize(kept));
  position_ = {kept, from.next_id, from.size == capacity_ ? from.oldest_slot : 0};
  for (int64_t index = 0, row = from.size - kept; index < kept; ++index, ++row) {
    const int64_t slot = SlotOf(index);
    CopyBytes(records + row * record_bytes_, record_bytes_, Record(slot));
    StoreStrings(strings + row * strings_per_row_, strings_per_row_, slot * strings_per_row_);
  }
  return absl::OkStatus();
}

void Ring::StoreStrings(const tstring* from, size_t count, size_t first) {
  // Assigning would keep the memory of the longest string that the slot ever held.
  for (size_t i = 0; i < count; ++i) {
    std::string(from[i].data(), from[i].size()).swap(strings_[first + i]);
  }
}

void Ring::LoadStrings(size_t first, size_t count, tstring* to) const {
  for (size_t i = 0; i < count; ++i) {
    const std::string& value = strings_[first + i];
    to[i].assign(value.data(), value.size());
  }
}

absl::Status Ring::Resize(int64_t rows) {
  const size_t needed = (rows + rows_per_chunk_ - 1) / rows_per_chunk_;
  std::vector<Pages> added;
  for (size_t i = chunks_.size(); i < needed; ++i) {
    // The first chunk has small pages, so that a small buffer stays small.
    TDB_ASSIGN_OR_RETURN(Pages chunk,
                         Pages::Allocate(rows_per_chunk_ * record_bytes_, /*huge_pages=*/i > 0));
    added.push_back(std::move(chunk));
  }
  std::move(added.begin(), added.end(), std::back_inserter(chunks_));
  chunks_.erase(chunks_.begin() + needed, chunks_.end());
  strings_.resize(rows * strings_per_row_);
  return absl::OkStatus();
}

}  // namespace tf_databuf
