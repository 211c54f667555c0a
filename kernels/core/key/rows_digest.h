// The hash of a table's contents, by which its snapshot is found. It never changes.

#ifndef KERNELS_CORE_KEY_ROWS_DIGEST_H_
#define KERNELS_CORE_KEY_ROWS_DIGEST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/core/key/digest.h"
#include "kernels/core/snapshot/batch.h"

namespace tf_databuf {

// The same for the same rows, however they are cut into batches. The ranks of a column's rows must
// not vary. Not thread-safe.
class RowsDigest {
 public:
  // The schema must outlive it.
  explicit RowsDigest(const Schema& schema) : schema_(schema), arrays_(schema.num_chunks()) {}

  void Add(const Batch& batch, Executor& executor);

  Digest Result() const;

 private:
  // Bytes that are hashed in pieces of one size.
  struct Array {
    void Add(absl::string_view bytes);
    void Add(absl::Span<const int64_t> integers);

    Digest pieces;
    std::string rest;
  };

  void AddColumn(int column, const Cells& cells);

  const Schema& schema_;
  std::vector<Array> arrays_;  // By chunk.
  int64_t rows_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_KEY_ROWS_DIGEST_H_
