#include "kernels/core/snapshot/block_builder.h"

#include <algorithm>

namespace tf_databuf {
namespace {

constexpr size_t kIntegerBytes = sizeof(int64_t);

// -1, as any number of int64.
constexpr char kNoDimension = '\xff';

// Appends `count` integers, of which the ith is value(i).
template <typename Value>
void AppendIntegers(int64_t count, Value value, std::string* out) {
  out->resize(out->size() + count * kIntegerBytes);
  char* __restrict next = out->data() + out->size() - count * kIntegerBytes;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t integer = value(i);
    std::memcpy(next + i * kIntegerBytes, &integer, kIntegerBytes);
  }
}

}  // namespace

BlockBuilder::BlockBuilder(const Schema& schema, Compression compression)
    : schema_(&schema), compression_(compression), streams_(schema.num_chunks()) {
  for (int c = 0; compression == Compression::kAuto && c < schema.size(); ++c) {
    if (schema[c].holds_strings()) dictionaries_[c];
  }
}

void BlockBuilder::Add(const Batch& batch, int64_t begin, int64_t end) {
  for (int c = 0; c < schema_->size(); ++c) {
    const Cells& cells = batch.cells(c);
    const int64_t first = batch.ElementsBefore(c, begin);
    const int64_t count = batch.ElementsBefore(c, end) - first;
    if (const int64_t width = (*schema_)[c].width) {
      stream(c, kValues).append(cells.bytes.data() + first * width, count * width);
    } else {
      AddStrings(c, cells.bytes.data(),
                 absl::MakeConstSpan(&cells.string_starts[first], count + 1));
    }
    if (schema_->row_elements(c) >= 0) continue;
    AddShapes(c, batch, begin, end);
    const int64_t shift = End(c, kRowEnds, rows_) - first;
    AppendIntegers(
        end - begin, [&](int64_t i) { return batch.ElementsBefore(c, begin + i + 1) + shift; },
        &stream(c, kRowEnds));
  }
  rows_ += end - begin;
  bytes_ += batch.SizeBefore(end) - batch.SizeBefore(begin);
  savings_ = 0;
  for (const auto& [column, dictionary] : dictionaries_) savings_ += dictionary.savings();
}

void BlockBuilder::AddStrings(int column, const char* bytes, absl::Span<const int64_t> starts) {
  std::string &ends = stream(column, kStringEnds), &values = stream(column, kValues);
  if (const auto found = dictionaries_.find(column); found != dictionaries_.end()) {
    starts.remove_prefix(found->second.Add(bytes, starts));
    if (starts.size() == 1) return;
    found->second.Expand(&ends, &values);
    dictionaries_.erase(found);
  }
  const int64_t shift = values.size() - starts.front();
  values.append(bytes + starts.front(), starts.back() - starts.front());
  AppendIntegers(starts.size() - 1, [&](int64_t i) { return starts[i + 1] + shift; }, &ends);
}

// Every row takes as many places as the highest rank in the block needs.
void BlockBuilder::AddShapes(int column, const Batch& batch, int64_t begin, int64_t end) {
  std::string& shapes = stream(column, kShapes);
  const size_t size = batch.rank(column) * kIntegerBytes;
  const size_t stride = rows_ == 0 ? size : shapes.size() / rows_;
  if (size > stride) {
    std::string wider(rows_ * size, kNoDimension);
    for (int64_t row = 0; row < rows_; ++row) shapes.copy(&wider[row * size], stride, row * stride);
    shapes = std::move(wider);
  }
  const auto* dims = reinterpret_cast<const char*>(batch.cells(column).shapes.data());
  for (int64_t row = begin; row < end; ++row) {
    shapes.append(dims + row * size, size);
    if (size < stride) shapes.append(stride - size, kNoDimension);
  }
}

BlockBuilder BlockBuilder::Successor() const {
  BlockBuilder next(*schema_, compression_);
  for (size_t i = 0; i < streams_.size(); ++i) {
    next.streams_[i].reserve(std::min<size_t>(streams_[i].size() * 17 / 16, 2 * kBlockBytes));
  }
  return next;
}

int64_t BlockBuilder::End(int column, Stream which, int64_t count) {
  return count == 0 ? 0
                    : LoadUnaligned<int64_t>(&stream(column, which)[(count - 1) * kIntegerBytes]);
}

void BlockBuilder::EncodePlainly(int c, EncodedBlock* block) {
  const Column& column = (*schema_)[c];
  const auto row_end = [&](int64_t row) {
    const int64_t fixed = schema_->row_elements(c);
    const int64_t elements = fixed >= 0 ? (row + 1) * fixed : End(c, kRowEnds, row + 1);
    return column.holds_strings() ? End(c, kStringEnds, elements) : elements;
  };
  block->chunks[schema_->chunk(c, kValues)] =
      EncodeValues(std::move(stream(c, kValues)), column.dtype, schema_->width(c, kValues), rows_,
                   row_end, compression_);
  if (!column.holds_strings()) return;
  block->chunks[schema_->chunk(c, kStringEnds)] =
      EncodeStructure(std::move(stream(c, kStringEnds)));
}

EncodedBlock BlockBuilder::Encode() && {
  EncodedBlock block{rows_, std::vector<EncodedChunk>(streams_.size())};
  for (int c = 0; c < schema_->size(); ++c) {
    const auto found = dictionaries_.find(c);
    const Dictionary* dictionary = found == dictionaries_.end() ? nullptr : &found->second;
    if (dictionary != nullptr && dictionary->savings() > 0) {
      block.chunks[schema_->chunk(c, kStringEnds)] = dictionary->EncodeCodes();
      block.chunks[schema_->chunk(c, kValues)] = dictionary->EncodeEntries();
    } else {
      if (dictionary != nullptr) dictionary->Expand(&stream(c, kStringEnds), &stream(c, kValues));
      EncodePlainly(c, &block);
    }
    for (const Stream which : {kShapes, kRowEnds}) {
      if (schema_->chunk(c, which) < 0) continue;
      block.chunks[schema_->chunk(c, which)] = EncodeStructure(std::move(stream(c, which)));
    }
  }
  return block;
}

}  // namespace tf_databuf
