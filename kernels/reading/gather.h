// Makes the tensors of a whole batch, all columns, in one call.

#ifndef KERNELS_READING_GATHER_H_
#define KERNELS_READING_GATHER_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/rows/row_reader.h"
#include "tensorflow/core/framework/allocator.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

struct OutputColumn {
  enum class Form {
    kSingle,   // The one row as it is.
    kStacked,  // Rows of one shape, along a new first axis.
    kPadded,   // The same after padding.
    kFlat,     // Two tensors: all elements in a vector, and a matrix of the rows' shapes.
  };

  int column = 0;
  Form form = Form::kPadded;

  // For kPadded. By default, and where it is -1, the batch's largest size.
  std::optional<std::vector<int64_t>> padded_shape;

  // For kPadded, a scalar. By default zero or the empty string.
  std::optional<tensorflow::Tensor> padding;
};

// Padded batches of `columns`, except for those that are `flat`; or else single rows.
std::vector<OutputColumn> OutputsOf(absl::Span<const int> columns, absl::Span<const int> flat,
                                    bool is_batched);

// Immutable.
class Gatherer {
 public:
  Gatherer() = default;
  static absl::StatusOr<Gatherer> Create(const Schema& schema, std::vector<OutputColumn> outputs);

  // Of the tensors that it makes.
  tensorflow::DataTypeVector dtypes() const;

  // The columns that a reader has to be opened for.
  std::vector<int> columns() const;

  // One that pads these columns to these first dimensions, where those vary.
  Gatherer PaddedTo(absl::Span<const std::pair<int, int64_t>> lengths) const;

  // Appends the tensors for `rows` of a source that has this gatherer's schema.
  absl::Status Gather(RowReader& reader, absl::Span<const int64_t> rows,
                      tensorflow::Allocator* allocator, std::vector<tensorflow::Tensor>* out) const;

  // The same for rows that are in memory, each with a tensor for every column.
  absl::Status Stack(const std::vector<std::vector<tensorflow::Tensor>>& rows,
                     tensorflow::Allocator* allocator, std::vector<tensorflow::Tensor>* out) const;

 private:
  struct Output : OutputColumn {
    Column declared;
    tensorflow::DataType dtype;
    bool fixed;  // Every row has the declared shape, and needs no padding.
  };
  class Assembly;

  std::vector<Output> outputs_;
  int num_columns_ = 0;
};

// ResourceExhausted rather than an abort, if there is no room for it.
absl::StatusOr<tensorflow::Tensor> AllocateTensor(tensorflow::Allocator* allocator,
                                                  tensorflow::DataType dtype,
                                                  absl::Span<const int64_t> shape);

}  // namespace tf_databuf

#endif  // KERNELS_READING_GATHER_H_
