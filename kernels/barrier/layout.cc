#include "kernels/barrier/layout.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

template <typename... Parts>
absl::Status LayoutError(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// None for an unknown rank, for which TensorFlow's dim_sizes() does not return.
std::vector<int64_t> SizesOf(const tf::PartialTensorShape& shape) {
  std::vector<int64_t> sizes;
  for (int i = 0; i < shape.dims(); ++i) sizes.push_back(shape.dim_size(i));
  return sizes;
}

absl::StatusOr<tf::TensorShape> ShapeOf(const tf::Tensor& value, bool is_sequence) {
  if (is_sequence) return InnerShape(value);
  return value.shape();
}

absl::Status CheckRow(const TupleLayout& layout, int component, tf::DataType dtype,
                      const tf::TensorShape& shape) {
  const std::string& name = layout.names[component];
  if (dtype != layout.dtypes[component]) {
    return LayoutError("Component \"", name, "\" has dtype ", tf::DataTypeString(dtype), ", but ",
                       tf::DataTypeString(layout.dtypes[component]), " was declared.");
  }
  if (!layout.shapes[component].IsCompatibleWith(shape)) {
    return LayoutError("Component \"", name, "\" has values of shape ", shape.DebugString(),
                       ", but ", layout.shapes[component].DebugString(), " was declared.");
  }
  return absl::OkStatus();
}

}  // namespace

std::string Dimensions(const tf::Tensor& tensor) {
  return absl::StrJoin(tensor.shape().dim_sizes(), " ");
}

absl::Status TupleLayout::Validate() const {
  if (shapes.size() != dtypes.size() || names.size() != dtypes.size()) {
    return LayoutError("A barrier needs one shape and one name for each of its ", size(),
                       " dtypes.");
  }
  const bool valid = has_segments()
                         ? num_sequences > 0 && int64_t{num_sequences} + num_states <= size()
                         : num_sequences == 0 && num_states == 0;
  if (valid) return absl::OkStatus();
  return LayoutError(size(), " components cannot be ", num_sequences, " sequences and ", num_states,
                     " states with num_unroll ", num_unroll, ".");
}

bool TupleLayout::operator==(const TupleLayout& other) const {
  const auto fields = [](const TupleLayout& l) {
    return std::tie(l.dtypes, l.names, l.num_unroll, l.num_sequences, l.num_states, l.capacity,
                    l.lockstep);
  };
  return fields(*this) == fields(other) &&
         std::equal(shapes.begin(), shapes.end(), other.shapes.begin(),
                    [](auto& a, auto& b) { return a.IsIdenticalTo(b); });
}

std::string TupleLayout::Signature() const {
  std::vector<std::string> parts;
  if (has_segments()) {
    parts.push_back(absl::StrCat("num_unroll ", num_unroll, lockstep ? " unpadded" : " padded"));
  }
  for (int i = 0; i < size(); ++i) {
    const char* kind = !has_segments()     ? "component"
                       : i < num_sequences ? "sequence"
                       : i < first_state() ? "context"
                                           : "state";
    const auto dimensions = SizesOf(shapes[i]);
    parts.push_back(absl::StrCat(kind, " ", Quoted(names[i]), " ", tf::DataTypeString(dtypes[i]),
                                 "[", shapes[i].unknown_rank() ? "..." : "",
                                 absl::StrJoin(dimensions, ","), "]"));
  }
  return absl::StrJoin(parts, ", ");
}

absl::Status TupleLayout::Check(int component, const tf::Tensor& value) const {
  if (component < num_sequences && value.dims() == 0) {
    return LayoutError("The sequence \"", names[component],
                       "\" is a scalar, but needs a time axis.");
  }
  TDB_ASSIGN_OR_RETURN(const tf::TensorShape shape, ShapeOf(value, component < num_sequences));
  return CheckRow(*this, component, value.dtype(), shape);
}

absl::Status TupleLayout::CheckBatch(int component, const tf::Tensor& batch,
                                     int64_t num_rows) const {
  if (batch.dims() == 0 || batch.dim_size(0) != num_rows) {
    return LayoutError("Component \"", names[component], "\" needs one row for each of ", num_rows,
                       " keys, but has shape ", batch.shape().DebugString(), ".");
  }
  TDB_ASSIGN_OR_RETURN(const tf::TensorShape shape, InnerShape(batch));
  return CheckRow(*this, component, batch.dtype(), shape);
}

absl::Status TupleLayout::CheckFit(int component, const tf::Tensor& a, const tf::Tensor& b) const {
  const bool same = component < num_sequences ? SameButForTime(a, b) : a.IsSameSize(b);
  if (same) return absl::OkStatus();
  return LayoutError("Component \"", names[component], "\" has values of shapes ",
                     a.shape().DebugString(), " and ", b.shape().DebugString(),
                     ", which cannot be in one batch. Nothing was taken.");
}

absl::StatusOr<tf::Tensor> TupleLayout::Batch(int component,
                                              absl::Span<const BatchRow> rows) const {
  const bool is_sequence = component < num_sequences;
  tf::TensorShape inner;
  if (rows.empty()) {
    for (int64_t size : SizesOf(shapes[component])) {
      TDB_RETURN_IF_ERROR(inner.AddDimWithStatus(size < 0 ? 0 : size));
    }
  } else {
    TDB_ASSIGN_OR_RETURN(inner, ShapeOf(*rows[0].tensor, is_sequence));
  }
  return is_sequence ? StackSteps(dtypes[component], inner, rows, num_unroll)
                     : Stack(dtypes[component], inner, rows);
}

absl::StatusOr<TensorSegment> TupleLayout::FirstSegment(std::string key, int64_t length,
                                                        std::vector<tf::Tensor> values) const {
  if (values.size() != dtypes.size()) {
    return LayoutError("A sequence has ", size(), " components, but ", values.size(),
                       " were given.");
  }
  for (int i = 0; i < size(); ++i) TDB_RETURN_IF_ERROR(Check(i, values[i]));

  // Programs match on the wording of the next two errors.
  const int64_t steps = values[0].dim_size(0);
  if (!lockstep && steps % num_unroll != 0) {
    return LayoutError("The padded length of the sequence \"", names[0],
                       "\" should be a multiple of: ", num_unroll, ", but saw value: ", steps,
                       ". Pad it to a multiple of num_unroll.");
  }
  for (int i = 1; i < num_sequences; ++i) {
    if (values[i].dim_size(0) != steps) {
      return LayoutError("Dimension 0 of tensor labeled sorted_sequences_", names[i],
                         " should be: ", steps, ", shape received: ", Dimensions(values[i]));
    }
  }
  if (steps > std::numeric_limits<int32_t>::max()) {
    return LayoutError("The sequence ", Quoted(key), " has ", steps,
                       " steps; the limit is 2^31 - 1.");
  }
  if (length < 0 || length > steps) {
    return LayoutError("The sequence ", Quoted(key), " has input_length ", length,
                       ", which is not between 0 and its padded length ", steps, ".");
  }

  std::vector<tf::Tensor> states(values.begin() + first_state(), values.end());
  values.resize(first_state());
  const int32_t num_segments = (steps + num_unroll - 1) / num_unroll;
  Sequence sequence{std::move(key), static_cast<int32_t>(length), num_segments, std::move(values)};
  return TensorSegment{std::make_shared<Sequence>(std::move(sequence)), 0, 0, std::move(states)};
}

}  // namespace tf_databuf
