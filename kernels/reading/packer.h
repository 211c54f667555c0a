// Makes the tensors of a step's packed rows.

#ifndef KERNELS_READING_PACKER_H_
#define KERNELS_READING_PACKER_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/plans/plan.h"
#include "kernels/core/rows/row_reader.h"
#include "tensorflow/core/framework/allocator.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_databuf {

// Immutable.
class Packer {
 public:
  // In place of a column.
  static constexpr int kSegmentIds = -1;
  static constexpr int kPositions = -2;

  // The bytes of the element that ends a document, by source and then by output. Where they are
  // empty, the document's last token is repeated.
  using Endings = std::vector<std::vector<std::string>>;

  // Compressed documents that the last step has taken a part of, by column and row. A long one
  // would otherwise be uncompressed for each of its parts.
  using Leftovers = std::map<std::pair<int, int64_t>, std::string>;

  static absl::StatusOr<Packer> Create(const Schema& schema, std::vector<int> outputs,
                                       int64_t length, Endings endings);

  const tensorflow::DataTypeVector& dtypes() const { return dtypes_; }

  // The columns that a reader has to be opened for.
  std::vector<int> columns() const;

  // Fills an empty `out` with a tensor for each output, with zeros for the items that are not
  // packed.
  absl::Status Pack(RowReader& reader, const BatchRows& step, Leftovers& leftovers,
                    tensorflow::Allocator* allocator, std::vector<tensorflow::Tensor>* out) const;

  // Copies `rows`, the same outputs for the step's whole rows, over those zeros.
  absl::Status Insert(const BatchRows& step, absl::Span<const tensorflow::Tensor> rows,
                      absl::Span<tensorflow::Tensor> packed) const;

  int64_t length() const { return length_; }

 private:
  Packer() = default;

  absl::Status CopyTokens(const Selection& documents, const BatchRows& step, size_t output,
                          Leftovers& earlier, Leftovers& leftovers, char* out) const;

  std::vector<int> outputs_;
  tensorflow::DataTypeVector dtypes_;
  int64_t length_ = 0;
  Endings endings_;
};

// Calls `visit` with the item of each of a step's whole rows.
template <typename Visit>
void ForEachWholeRow(const BatchRows& step, Visit visit) {
  auto fragment = step.fragments.begin();
  for (int64_t item = 0; item < step.size(); ++item) {
    if (fragment == step.fragments.end() || fragment->item != item) visit(item);
    while (fragment != step.fragments.end() && fragment->item == item) ++fragment;
  }
}

}  // namespace tf_databuf

#endif  // KERNELS_READING_PACKER_H_
