#include "kernels/core/key/rows_digest.h"

#include <algorithm>

namespace tf_databuf {
namespace {

constexpr size_t kPieceBytes = 4096;

}  // namespace

void RowsDigest::Array::Add(absl::string_view bytes) {
  while (!bytes.empty()) {
    const absl::string_view next = bytes.substr(0, kPieceBytes - rest.size());
    bytes.remove_prefix(next.size());
    if (next.size() == kPieceBytes) {
      pieces.Add(next);
    } else if (rest.append(next.data(), next.size()).size() == kPieceBytes) {
      pieces.Add(rest);
      rest.clear();
    }
  }
}

void RowsDigest::Array::Add(absl::Span<const int64_t> integers) {
  Add(absl::string_view(reinterpret_cast<const char*>(integers.data()),
                        integers.size() * sizeof(int64_t)));
}

void RowsDigest::Add(const Batch& batch, Executor& executor) {
  rows_ += batch.rows();
  const int64_t threads = batch.SizeBefore(batch.rows()) / kThreadBytes;
  ParallelFor(executor, schema_.size(), threads, [&](int64_t column) {
    AddColumn(column, batch.cells(column));
    return absl::OkStatus();
  }).IgnoreError();
}

void RowsDigest::AddColumn(int c, const Cells& cells) {
  arrays_[schema_.chunk(c, kValues)].Add(cells.bytes);
  if (schema_.row_elements(c) < 0) arrays_[schema_.chunk(c, kShapes)].Add(cells.shapes);
  const std::vector<int64_t>& starts = cells.string_starts;
  int64_t sizes[kPieceBytes / sizeof(int64_t)];
  for (size_t done = 0, count; done + 1 < starts.size(); done += count) {
    count = std::min(std::size(sizes), starts.size() - 1 - done);
    for (size_t i = 0; i < count; ++i) sizes[i] = starts[done + i + 1] - starts[done + i];
    arrays_[schema_.chunk(c, kStringEnds)].Add(absl::MakeConstSpan(sizes, count));
  }
}

Digest RowsDigest::Result() const {
  Digest digest;
  digest.Add(rows_);
  for (const Array& array : arrays_) digest.Add(array.pieces).Add(array.rest);
  return digest;
}

}  // namespace tf_databuf
