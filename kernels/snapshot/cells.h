// Between tensors and what the format stores.

#ifndef KERNELS_SNAPSHOT_CELLS_H_
#define KERNELS_SNAPSHOT_CELLS_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/block_builder.h"
#include "kernels/core/snapshot/schema.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/variant.h"

namespace tf_databuf {

absl::StatusOr<Column> ColumnFor(std::string name, tensorflow::DataType dtype,
                                 const tensorflow::PartialTensorShape& shape);

absl::StatusOr<tensorflow::DataType> DataTypeOf(const Column& column);

// A variant, such as a ragged tensor, is stored as a string: its VariantTensorDataProto.
absl::Status DecodeVariant(absl::string_view stored, tensorflow::Variant* variant);

// Views rows of tensors as cells, reusing its memory from row to row. Not thread-safe.
class CellViewer {
 public:
  explicit CellViewer(tensorflow::DataTypeVector dtypes);

  // Valid until the next call, and for as long as `tensors` is.
  absl::StatusOr<Row> View(const std::vector<tensorflow::Tensor>& tensors);

 private:
  struct Parts {
    std::vector<int64_t> shape;
    std::vector<absl::string_view> strings;
  };

  const tensorflow::DataTypeVector dtypes_;
  std::vector<Parts> parts_;
  std::vector<Cell> cells_;
  std::deque<std::string> encoded_variants_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_CELLS_H_
