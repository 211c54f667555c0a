// Collects rows, column by column, into a block.

#ifndef KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_
#define KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/core/snapshot/chunk_encoder.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

// One column of one row. It owns nothing.
struct Cell {
  absl::Span<const int64_t> shape;
  absl::string_view bytes;                      // For elements of a fixed width.
  absl::Span<const absl::string_view> strings;  // For strings.
};

using Row = absl::Span<const Cell>;

struct EncodedBlock {
  int64_t rows = 0;
  std::vector<EncodedChunk> chunks;
};

// Not thread-safe. The schema must outlive it.
class BlockBuilder {
 public:
  explicit BlockBuilder(const Schema& schema);

  // Checks that `row` fits `schema`, adds it to a running digest, and gives its size.
  static absl::StatusOr<int64_t> Inspect(const Schema& schema, Row row, uint32_t* digest);

  // `size` is what Inspect() gave.
  void Add(Row row, int64_t size);

  int64_t rows() const { return rows_; }
  int64_t bytes() const { return bytes_; }

  // An empty builder with room for as much as this one holds.
  BlockBuilder Successor() const;

  EncodedBlock Encode(Compression compression) &&;

 private:
  std::string& stream(int column, Stream which) { return streams_[schema_->chunk(column, which)]; }
  int64_t End(int column, Stream which, int64_t count);
  void AddShape(int column, absl::Span<const int64_t> shape);

  const Schema* schema_;
  std::vector<std::string> streams_;
  int64_t rows_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_
