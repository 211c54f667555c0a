// Between tensors and what the format stores.

#ifndef KERNELS_SNAPSHOT_CELLS_H_
#define KERNELS_SNAPSHOT_CELLS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/snapshot/batch.h"
#include "kernels/core/snapshot/schema.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/variant.h"

namespace tf_databuf {

// From an op's attributes `column_names` and `column_shapes`.
absl::StatusOr<Schema> SchemaOf(const tensorflow::NodeDef& node,
                                const tensorflow::DataTypeVector& dtypes);

absl::StatusOr<tensorflow::DataType> DataTypeOf(const Column& column);
absl::StatusOr<tensorflow::DataTypeVector> DataTypesOf(const Schema& schema);

// A variant, such as a ragged tensor, is stored as a string: its VariantTensorDataProto.
absl::Status DecodeVariant(absl::string_view stored, tensorflow::Variant* variant);

// Views tensors as a batch, reusing its memory from call to call. Not thread-safe.
class CellViewer {
 public:
  // `schema` must outlive it, and `dtypes` be its columns'.
  CellViewer(const Schema& schema, tensorflow::DataTypeVector dtypes);

  // One row, with a tensor for each column.
  absl::Status ViewRow(absl::Span<const tensorflow::Tensor> tensors);

  // The number of rows as a scalar int64, and then for each column:
  //  - its values: stacked if its shape is fixed, and otherwise in any shape;
  //  - if they are strings that come as uint8, a vector of where each starts and the last ends,
  //    counted from anywhere;
  //  - if its shape varies, an int64 matrix of the rows' shapes.
  absl::Status ViewBatch(absl::Span<const tensorflow::Tensor> tensors);

  // What was last viewed without an error. Valid for as long as its tensors are.
  const Batch& batch() const { return batch_; }

 private:
  absl::Status ViewValues(int column, const tensorflow::Tensor& values);
  absl::Status ViewColumn(int column, int64_t rows, absl::Span<const tensorflow::Tensor>& rest);
  absl::Status Mismatch() const;

  const Schema& schema_;
  const tensorflow::DataTypeVector dtypes_;
  Batch batch_;
  std::vector<std::string> joined_;  // By column, the bytes of its strings or variants.
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_CELLS_H_
