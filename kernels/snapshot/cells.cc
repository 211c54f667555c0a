#include "kernels/snapshot/cells.h"

#include <limits>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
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

absl::Status EncodeVariant(const tf::Variant& variant, std::string* stored) {
  if (absl::StrContains(variant.TypeName(), "Dataset")) {
    return absl::InvalidArgumentError("A snapshot cannot store datasets as elements.");
  }
  tf::VariantTensorData data;
  variant.Encode(&data);
  tf::VariantTensorDataProto proto;
  data.ToProto(&proto);
  if (proto.ByteSizeLong() > std::numeric_limits<int>::max() || !proto.SerializeToString(stored)) {
    return absl::InvalidArgumentError(
        "A snapshot stores at most 2 GiB in one ragged, sparse or optional value.");
  }
  return absl::OkStatus();
}

}  // namespace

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

absl::StatusOr<tf::DataType> DataTypeOf(const Column& column) {
  tf::DataType dtype;
  if (!absl::EndsWith(column.dtype, "_ref") && tf::DataTypeFromString(column.dtype, &dtype) &&
      WidthOf(dtype) == column.width) {
    return dtype;
  }
  return absl::UnimplementedError(absl::StrCat("Column \"", column.name, "\" has the dtype ",
                                               column.dtype, ", which this TensorFlow lacks."));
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

CellViewer::CellViewer(tf::DataTypeVector dtypes)
    : dtypes_(std::move(dtypes)), parts_(dtypes_.size()), cells_(dtypes_.size()) {}

absl::StatusOr<Row> CellViewer::View(const std::vector<tf::Tensor>& tensors) {
  const auto has_dtype = [](const tf::Tensor& tensor, tf::DataType dtype) {
    return tensor.dtype() == dtype;
  };
  if (!std::equal(tensors.begin(), tensors.end(), dtypes_.begin(), dtypes_.end(), has_dtype)) {
    return absl::InvalidArgumentError(absl::StrCat("A snapshot's input yields other dtypes than (",
                                                   tf::DataTypeVectorString(dtypes_), ")."));
  }
  encoded_variants_.clear();
  for (size_t c = 0; c < tensors.size(); ++c) {
    const tf::Tensor& tensor = tensors[c];
    auto& [shape, strings] = parts_[c];
    shape.resize(tensor.dims());
    for (size_t d = 0; d < shape.size(); ++d) shape[d] = tensor.dim_size(d);
    strings.clear();
    absl::string_view bytes;
    // A slice of another tensor may be unaligned, which the typed accessors refuse.
    if (tensor.dtype() == tf::DT_STRING) {
      const auto* values = static_cast<const tf::tstring*>(tensor.data());
      strings.assign(values, values + tensor.NumElements());
    } else if (tensor.dtype() == tf::DT_VARIANT) {
      const auto* values = static_cast<const tf::Variant*>(tensor.data());
      for (int64_t i = 0; i < tensor.NumElements(); ++i) {
        TDB_RETURN_IF_ERROR(EncodeVariant(values[i], &encoded_variants_.emplace_back()));
        strings.push_back(encoded_variants_.back());
      }
    } else {
      bytes = tensor.tensor_data();
    }
    cells_[c] = {shape, bytes, strings};
  }
  return Row(cells_);
}

}  // namespace tf_databuf
