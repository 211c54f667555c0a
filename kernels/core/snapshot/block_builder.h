// Collects rows, column by column, into a block.

#ifndef KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_
#define KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kernels/core/snapshot/batch.h"
#include "kernels/core/snapshot/chunk_encoder.h"
#include "kernels/core/snapshot/dictionary.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

struct EncodedBlock {
  int64_t rows = 0;
  std::vector<EncodedChunk> chunks;
};

// Not thread-safe. The schema must outlive it.
class BlockBuilder {
 public:
  BlockBuilder(const Schema& schema, Compression compression);

  // Adds the rows [begin, end) of a batch of this schema.
  void Add(const Batch& batch, int64_t begin, int64_t end);

  int64_t rows() const { return rows_; }

  // The rows' size before encoding, and the same less what dictionaries save.
  int64_t bytes() const { return bytes_; }
  int64_t held_bytes() const { return bytes_ - savings_; }

  // An empty builder with room for as much as this one holds.
  BlockBuilder Successor() const;

  EncodedBlock Encode() &&;

 private:
  std::string& stream(int column, Stream which) { return streams_[schema_->chunk(column, which)]; }
  int64_t End(int column, Stream which, int64_t count);
  void AddShapes(int column, const Batch& batch, int64_t begin, int64_t end);
  void AddStrings(int column, const char* bytes, absl::Span<const int64_t> starts);
  void EncodePlainly(int column, EncodedBlock* block);

  const Schema* schema_;
  Compression compression_;
  std::vector<std::string> streams_;
  std::map<int, Dictionary> dictionaries_;  // Each holds its column's strings in place of streams.
  int64_t rows_ = 0;
  int64_t bytes_ = 0;
  int64_t savings_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_BLOCK_BUILDER_H_
