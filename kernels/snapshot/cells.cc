#include "kernels/snapshot/cells.h"

#include <algorithm>
#include <limits>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/framework/variant_encode_decode.h"
#include "tensorflow/core/framework/variant_op_registry.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

// -1 for a dtype that cannot be stored.
int WidthOf(tf::DataType dtype) {
  if (dtype == tf::DT_STRING || dtype == tf::DT_VARIANT) return 0;
  return !tf::IsRefType(dtype) && tf::DataTypeSize(dtype) > 0 ? tf::DataTypeSize(dtype) : -1;
}

absl::Status AppendVariant(const tf::Variant& variant, std::string* stored) {
  if (absl::StrContains(variant.TypeName(), "Dataset")) {
    return absl::InvalidArgumentError("A snapshot cannot store datasets as elements.");
  }
  tf::VariantTensorData data;
  variant.Encode(&data);
  tf::VariantTensorDataProto proto;
  data.ToProto(&proto);
  if (proto.ByteSizeLong() > std::numeric_limits<int>::max() || !proto.AppendToString(stored)) {
    return absl::InvalidArgumentError(
        "A snapshot stores at most 2 GiB in one ragged, sparse or optional value.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Column> ColumnFor(std::string name, tf::DataType dtype,
                                 const tf::PartialTensorShape& shape) {
  Column column{std::move(name), tf::DataTypeString(dtype), WidthOf(dtype)};
  if (column.width < 0) {
    return absl::InvalidArgumentError(absl::StrCat("A snapshot cannot store column \"", column.name,
                                                   "\", whose dtype is ", column.dtype, "."));
  }
  if (!shape.unknown_rank()) {
    const auto dims = shape.dim_sizes();
    column.shape.emplace(dims.begin(), dims.end());
  }
  return column;
}

// A slice of another tensor may be unaligned, which the typed accessors refuse.
template <typename T>
absl::Span<const T> ElementSpan(const tf::Tensor& tensor) {
  return absl::Span<const T>(static_cast<const T*>(tensor.data()), tensor.NumElements());
}

// A tensor may lie over an array that another thread writes to, so only a copy stays as checked.
template <typename T>
void CopyStarts(const tf::Tensor& tensor, std::vector<int64_t>* out) {
  const absl::Span<const T> starts = ElementSpan<T>(tensor);
  out->resize(starts.size());
  const uint64_t first = starts.empty() ? 0 : starts[0];
  std::transform(starts.begin(), starts.end(), out->begin(),
                 [first](T start) { return start - first; });
}

void CopyDimensions(const tf::Tensor& tensor, int first, std::vector<int64_t>* out) {
  out->clear();
  for (int d = first; d < tensor.dims(); ++d) out->push_back(tensor.dim_size(d));
}

}  // namespace

absl::StatusOr<Schema> SchemaOf(const tf::NodeDef& node, const tf::DataTypeVector& dtypes) {
  std::vector<std::string> names;
  std::vector<tf::PartialTensorShape> shapes;
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "column_names", &names));
  TDB_RETURN_IF_ERROR(tf::GetNodeAttr(node, "column_shapes", &shapes));
  if (names.size() != dtypes.size() || shapes.size() != dtypes.size()) {
    return absl::InvalidArgumentError("Each of the input's components needs a name and a shape.");
  }
  std::vector<Column> columns(dtypes.size());
  for (size_t c = 0; c < columns.size(); ++c) {
    TDB_ASSIGN_OR_RETURN(columns[c], ColumnFor(names[c], dtypes[c], shapes[c]));
  }
  return Schema::Create(std::move(columns));
}

absl::StatusOr<tf::DataType> DataTypeOf(const Column& column) {
  tf::DataType dtype;
  if (!absl::EndsWith(column.dtype, "_ref") && tf::DataTypeFromString(column.dtype, &dtype) &&
      WidthOf(dtype) == column.width) {
    return dtype;
  }
  return absl::UnimplementedError(absl::StrCat("Column \"", column.name, "\" has the dtype ",
                                               column.dtype, ", which this TensorFlow lacks."));
}

absl::StatusOr<tf::DataTypeVector> DataTypesOf(const Schema& schema) {
  tf::DataTypeVector dtypes(schema.size());
  for (int c = 0; c < schema.size(); ++c) {
    TDB_ASSIGN_OR_RETURN(dtypes[c], DataTypeOf(schema[c]));
  }
  return dtypes;
}

absl::Status DecodeVariant(absl::string_view stored, tf::Variant* variant) {
  tf::VariantTensorDataProto proto;
  if (stored.size() <= std::numeric_limits<int>::max() &&
      proto.ParseFromArray(stored.data(), stored.size())) {
    *variant = std::move(proto);
    if (tf::DecodeUnaryVariant(variant)) return absl::OkStatus();
  }
  return absl::DataLossError("A snapshot holds a variant that this TensorFlow cannot decode.");
}

CellViewer::CellViewer(const Schema& schema, tf::DataTypeVector dtypes)
    : schema_(schema), dtypes_(std::move(dtypes)), batch_(schema), joined_(schema.size()) {}

absl::Status CellViewer::ViewRow(absl::Span<const tf::Tensor> tensors) {
  if (tensors.size() != dtypes_.size()) return Mismatch();
  for (int c = 0; c < schema_.size(); ++c) {
    TDB_RETURN_IF_ERROR(ViewValues(c, tensors[c]));
    CopyDimensions(tensors[c], 0, &batch_.cells(c).shapes);
  }
  return batch_.Seal(1);
}

absl::Status CellViewer::ViewBatch(absl::Span<const tf::Tensor> tensors) {
  if (tensors.empty() || tensors[0].dtype() != tf::DT_INT64 || tensors[0].dims() != 0) {
    return Mismatch();
  }
  const int64_t rows = ElementSpan<int64_t>(tensors[0])[0];
  tensors.remove_prefix(1);
  for (int c = 0; c < schema_.size(); ++c) TDB_RETURN_IF_ERROR(ViewColumn(c, rows, tensors));
  return tensors.empty() ? batch_.Seal(rows) : Mismatch();
}

absl::Status CellViewer::ViewColumn(int c, int64_t rows, absl::Span<const tf::Tensor>& rest) {
  const bool varies = schema_.row_elements(c) < 0;
  const bool packed =
      !rest.empty() && dtypes_[c] == tf::DT_STRING && rest[0].dtype() == tf::DT_UINT8;
  const size_t count = 1 + packed + varies;
  if (rest.size() < count) return Mismatch();
  const absl::Span<const tf::Tensor> own = rest.first(count);
  rest.remove_prefix(count);

  Cells& cells = batch_.cells(c);
  if (packed) {
    const tf::DataType dtype = own[1].dtype();
    if (own[1].dims() != 1 || (dtype != tf::DT_INT32 && dtype != tf::DT_INT64)) return Mismatch();
    cells.bytes = own[0].tensor_data();
    (dtype == tf::DT_INT32 ? CopyStarts<int32_t> : CopyStarts<int64_t>)(own[1],
                                                                        &cells.string_starts);
  } else {
    TDB_RETURN_IF_ERROR(ViewValues(c, own[0]));
  }
  const tf::Tensor& by_row = own[varies ? count - 1 : 0];
  if ((varies || !packed) && (by_row.dims() == 0 || by_row.dim_size(0) != rows)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Column \"", schema_[c].name, "\" does not have the ", rows, " rows of its batch."));
  }
  if (varies) {
    if (by_row.dtype() != tf::DT_INT64 || by_row.dims() != 2) return Mismatch();
    cells.shapes.assign(ElementSpan<int64_t>(by_row).begin(), ElementSpan<int64_t>(by_row).end());
  } else if (packed) {
    cells.shapes = *schema_[c].shape;
  } else {
    CopyDimensions(by_row, 1, &cells.shapes);
  }
  return absl::OkStatus();
}

absl::Status CellViewer::ViewValues(int c, const tf::Tensor& values) {
  if (values.dtype() != dtypes_[c]) return Mismatch();
  Cells& cells = batch_.cells(c);
  if (!schema_[c].holds_strings()) {
    cells.bytes = values.tensor_data();
    return absl::OkStatus();
  }
  if (values.dtype() == tf::DT_STRING && values.NumElements() == 1) {
    cells.bytes = ElementSpan<tf::tstring>(values)[0];  // It may be large, and needs no joining.
    cells.string_starts = {0, static_cast<int64_t>(cells.bytes.size())};
    return absl::OkStatus();
  }
  std::string& joined = joined_[c];
  joined.clear();
  cells.string_starts.assign(1, 0);
  for (int64_t i = 0; i < values.NumElements(); ++i) {
    if (values.dtype() == tf::DT_STRING) {
      const tf::tstring& string = ElementSpan<tf::tstring>(values)[i];
      joined.append(string.data(), string.size());
    } else {
      TDB_RETURN_IF_ERROR(AppendVariant(ElementSpan<tf::Variant>(values)[i], &joined));
    }
    cells.string_starts.push_back(joined.size());
  }
  cells.bytes = joined;
  return absl::OkStatus();
}

absl::Status CellViewer::Mismatch() const {
  return absl::InvalidArgumentError(absl::StrCat("A snapshot's input yields other dtypes than (",
                                                 tf::DataTypeVectorString(dtypes_), ")."));
}

}  // namespace tf_databuf
