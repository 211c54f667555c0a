#include "kernels/core/snapshot/block_builder.h"

#include <algorithm>

#include "kernels/core/crc32c.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr size_t kInteger = sizeof(int64_t);

absl::string_view BytesOf(absl::Span<const int64_t> integers) {
  return {reinterpret_cast<const char*>(integers.data()), integers.size() * kInteger};
}

// -1, as any number of int64.
constexpr char kNoDimension = '\xff';

}  // namespace

BlockBuilder::BlockBuilder(const Schema& schema)
    : schema_(&schema), streams_(schema.num_chunks()) {}

absl::StatusOr<int64_t> BlockBuilder::Inspect(const Schema& schema, Row row, uint32_t* digest) {
  int64_t row_size = 0;
  for (int c = 0; c < schema.size(); ++c) {
    const Column& column = schema[c];
    const Cell& cell = row[c];
    if (!column.Admits(cell.shape)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Column \"", column.name, "\" has a row of shape ", FormatShape(cell.shape),
          ", but the element spec says ", column.shape ? FormatShape(*column.shape) : "less", "."));
    }
    int64_t size = cell.bytes.size();
    const auto absorb = [digest, &size](absl::string_view bytes) {
      *digest = Crc32c(bytes, Crc32c(BytesOf({static_cast<int64_t>(bytes.size())}), *digest));
      size += kInteger + bytes.size();
    };
    if (schema.row_elements(c) < 0) absorb(BytesOf(cell.shape));
    for (const absl::string_view string : cell.strings) absorb(string);
    *digest = Crc32c(cell.bytes, *digest);
    if (size > kMaxValueBytes || CountElements(cell.shape, kMaxValueBytes) < 0) {
      return absl::InvalidArgumentError(absl::StrCat("Column \"", column.name,
                                                     "\" has a row beyond the limit of ",
                                                     kMaxValueBytes >> 30, " GiB."));
    }
    row_size += size;
  }
  return row_size;
}

void BlockBuilder::Add(Row row, int64_t size) {
  for (int c = 0; c < schema_->size(); ++c) {
    const Cell& cell = row[c];
    std::string& values = stream(c, kValues);
    values.append(cell.bytes.data(), cell.bytes.size());
    for (const absl::string_view string : cell.strings) {
      values.append(string.data(), string.size());
      AppendBytes<int64_t>(values.size(), &stream(c, kStringEnds));
    }
    if (schema_->row_elements(c) < 0) {
      AddShape(c, cell.shape);
      const int width = (*schema_)[c].width;
      AppendBytes<int64_t>(
          width > 0 ? values.size() / width : stream(c, kStringEnds).size() / kInteger,
          &stream(c, kRowEnds));
    }
  }
  ++rows_;
  bytes_ += size;
}

// Every row takes as many places as the highest rank in the block needs.
void BlockBuilder::AddShape(int column, absl::Span<const int64_t> shape) {
  std::string& shapes = stream(column, kShapes);
  const absl::string_view dims = BytesOf(shape);
  const size_t stride = rows_ == 0 ? dims.size() : shapes.size() / rows_;
  if (dims.size() > stride) {
    std::string wider(rows_ * dims.size(), kNoDimension);
    for (int64_t row = 0; row < rows_; ++row) {
      shapes.copy(&wider[row * dims.size()], stride, row * stride);
    }
    shapes = std::move(wider);
  }
  shapes.append(dims.data(), dims.size());
  if (dims.size() < stride) shapes.append(stride - dims.size(), kNoDimension);
}

BlockBuilder BlockBuilder::Successor() const {
  BlockBuilder next(*schema_);
  for (size_t i = 0; i < streams_.size(); ++i) {
    next.streams_[i].reserve(std::min<size_t>(streams_[i].size() * 17 / 16, 2 * kBlockBytes));
  }
  return next;
}

int64_t BlockBuilder::End(int column, Stream which, int64_t count) {
  return count == 0 ? 0 : LoadUnaligned<int64_t>(&stream(column, which)[(count - 1) * kInteger]);
}

EncodedBlock BlockBuilder::Encode(Compression compression) && {
  EncodedBlock block{rows_, std::vector<EncodedChunk>(streams_.size())};
  for (int c = 0; c < schema_->size(); ++c) {
    const Column& column = (*schema_)[c];
    const auto row_end = [&](int64_t row) {
      const int64_t fixed = schema_->row_elements(c);
      const int64_t elements = fixed >= 0 ? (row + 1) * fixed : End(c, kRowEnds, row + 1);
      return column.holds_strings() ? End(c, kStringEnds, elements) : elements;
    };
    block.chunks[schema_->chunk(c, kValues)] =
        EncodeValues(std::move(stream(c, kValues)), column.dtype, schema_->width(c, kValues), rows_,
                     row_end, compression);
    for (const Stream which : {kShapes, kRowEnds, kStringEnds}) {
      if (schema_->chunk(c, which) < 0) continue;
      block.chunks[schema_->chunk(c, which)] = EncodeStructure(std::move(stream(c, which)));
    }
  }
  return block;
}

}  // namespace tf_databuf
