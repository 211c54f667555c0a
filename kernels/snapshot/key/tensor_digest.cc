#include "kernels/snapshot/key/tensor_digest.h"

#include "kernels/core/status.h"
#include "kernels/snapshot/key/graph_form.h"
#include "kernels/snapshot/key/op_rules.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::StatusOr<Digest> DigestOfVariant(const tf::Variant& value) {
  if (const tf::data::DatasetBase* dataset = DatasetIn(value)) {
    return CannotHash(absl::StrCat("a ", dataset->type_string(), " whose graph is out of reach"));
  }
  tf::VariantTensorData parts;
  value.Encode(&parts);
  Digest digest;
  digest.Add(value.TypeName()).Add(parts.metadata_string());
  for (const tf::Tensor& tensor : parts.tensors()) {
    TDB_ASSIGN_OR_RETURN(const Digest part, DigestOfTensor(tensor));
    digest.Add(part);
  }
  return digest;
}

}  // namespace

absl::StatusOr<Digest> DigestOfTensor(const tf::Tensor& tensor) {
  Digest digest;
  digest.Add(tensor.dtype()).Add(tensor.dims());
  for (int i = 0; i < tensor.dims(); ++i) digest.Add(tensor.dim_size(i));
  if (!tensor.IsInitialized()) return digest;
  TDB_ASSIGN_OR_RETURN(const Digest values, DigestOfValues(tensor, 0, tensor.NumElements()));
  return digest.Add(values);
}

absl::StatusOr<Digest> DigestOfValues(const tf::Tensor& tensor, int64_t first, int64_t last) {
  Digest digest;
  if (first == last) return digest;
  if (tensor.dtype() == tf::DT_STRING) {
    const auto values = tensor.unaligned_flat<tf::tstring>();
    for (int64_t i = first; i < last; ++i) digest.Add(absl::string_view(values(i)));
  } else if (tensor.dtype() == tf::DT_VARIANT) {
    const auto values = tensor.unaligned_flat<tf::Variant>();
    for (int64_t i = first; i < last; ++i) {
      TDB_ASSIGN_OR_RETURN(const Digest value, DigestOfVariant(values(i)));
      digest.Add(value);
    }
  } else if (tensor.dtype() == tf::DT_RESOURCE) {
    return CannotHash("resources that are held within another value");
  } else {
    const absl::string_view bytes = tensor.tensor_data();
    const size_t width = bytes.size() / tensor.NumElements();
    digest.Add(bytes.substr(first * width, (last - first) * width));
  }
  return digest;
}

}  // namespace tf_databuf
