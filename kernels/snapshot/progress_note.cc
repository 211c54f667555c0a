#include "kernels/snapshot/progress_note.h"

#include <limits>

#include "kernels/core/crc32c.h"
#include "kernels/core/format_version.h"
#include "kernels/core/snapshot/chunk.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

constexpr uint32_t kVersion = 1;

template <typename T>
absl::Status ReadAs(const ProgressNote& note, absl::string_view key, T* value) {
  tf::Tensor tensor;
  TDB_RETURN_IF_ERROR(note.ReadTensor(key, &tensor));
  if (tensor.dtype() != tf::DataTypeToEnum<T>::v() || tensor.dims() != 0) {
    return absl::DataLossError(absl::StrCat(key, " was saved with another type"));
  }
  *value = tensor.scalar<T>()();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ProgressNote::Serialize() const {
  if (values_.ByteSizeLong() > std::numeric_limits<int>::max()) {
    return absl::UnimplementedError("its state is larger than 2 GiB");
  }
  std::string checksum, contents;
  AppendBytes(kVersion, &contents);
  values_.AppendToString(&contents);
  AppendBytes(Crc32c(contents), &checksum);
  return checksum + contents;
}

absl::Status ProgressNote::Parse(absl::string_view bytes) {
  const absl::Status damaged = absl::DataLossError("Its note of progress is damaged.");
  if (bytes.size() < 8 || LoadUnaligned<uint32_t>(bytes.data()) != Crc32c(bytes.substr(4))) {
    return damaged;
  }
  const uint32_t version = LoadUnaligned<uint32_t>(bytes.data() + 4);
  TDB_RETURN_IF_ERROR(CheckFormatVersion("Its note of progress", version, kVersion));
  return values_.ParseFromArray(bytes.data() + 8, bytes.size() - 8) ? absl::OkStatus() : damaged;
}

std::string ProgressNote::Get(Name field) const {
  return Contains(field) ? values_.attr().at(std::string(field)).s() : "";
}

absl::Status ProgressNote::WriteTensor(Name key, const Tensor& value) {
  tf::data::DatasetBase* dataset = nullptr;
  if (value.dtype() == tf::DT_VARIANT &&
      tf::data::GetDatasetFromVariantTensor(value, &dataset).ok()) {
    return absl::UnimplementedError("it holds datasets as elements");
  }
  value.AsProtoTensorContent((*values_.mutable_attr())[std::string(key)].mutable_tensor());
  return absl::OkStatus();
}

absl::Status ProgressNote::ReadTensor(Name key, Tensor* value) const {
  if (!Contains(key)) return absl::NotFoundError(absl::StrCat(key, " was not saved"));
  if (value->FromProto(values_.attr().at(std::string(key)).tensor())) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(key, " cannot be decoded"));
}

absl::Status ProgressNote::ReadScalar(Name key, int64_t* value) const {
  return ReadAs(*this, key, value);
}

absl::Status ProgressNote::ReadScalar(Name key, tstring* value) const {
  return ReadAs(*this, key, value);
}

}  // namespace tf_databuf
