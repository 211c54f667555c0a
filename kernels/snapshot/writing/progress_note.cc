#include "kernels/snapshot/writing/progress_note.h"

#include <limits>

#include "kernels/core/crc32c.h"
#include "kernels/core/format_version.h"
#include "kernels/core/snapshot/chunk.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/attr_value.pb.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

constexpr uint32_t kVersion = 2;  // In version 1 the position had no epoch counters.

constexpr std::pair<const char*, std::string ProgressNote::*> kStrings[] = {
    {"part", &ProgressNote::part},
    {"obstacle", &ProgressNote::obstacle},
    {"stages", &ProgressNote::stages},
    {"draft", &ProgressNote::unfinished}};

}  // namespace

absl::StatusOr<std::string> ProgressNote::Serialize() const {
  tf::NameAttrList values;
  for (const auto& [name, field] : kStrings) (*values.mutable_attr())[name].set_s(this->*field);
  for (const auto& [name, entry] : position.entries()) {
    tf::data::DatasetBase* dataset = nullptr;
    if (entry.value.dtype() == tf::DT_VARIANT &&
        tf::data::GetDatasetFromVariantTensor(entry.value, &dataset).ok()) {
      return absl::UnimplementedError("it holds datasets as elements");
    }
    entry.value.AsProtoTensorContent((*values.mutable_attr())[name].mutable_tensor());
  }
  if (values.ByteSizeLong() > std::numeric_limits<int>::max()) {
    return absl::UnimplementedError("its state is larger than 2 GiB");
  }
  std::string checksum, contents;
  AppendBytes(kVersion, &contents);
  values.AppendToString(&contents);
  AppendBytes(Crc32c(contents), &checksum);
  return checksum + contents;
}

absl::StatusOr<ProgressNote> ProgressNote::Parse(absl::string_view bytes) {
  const absl::Status damaged = absl::DataLossError("Its note of progress is damaged.");
  if (bytes.size() < 8 || LoadUnaligned<uint32_t>(bytes.data()) != Crc32c(bytes.substr(4))) {
    return damaged;
  }
  const uint32_t version = LoadUnaligned<uint32_t>(bytes.data() + 4);
  TDB_RETURN_IF_ERROR(CheckFormatVersion("Its note of progress", version, kVersion));
  tf::NameAttrList values;
  if (!values.ParseFromArray(bytes.data() + 8, bytes.size() - 8)) return damaged;

  ProgressNote note;
  for (const auto& [name, field] : kStrings) note.*field = (*values.mutable_attr())[name].s();
  for (const auto& [name, value] : values.attr()) {
    if (!value.has_tensor()) continue;
    tf::Tensor tensor;
    if (!tensor.FromProto(value.tensor())) return damaged;
    TDB_RETURN_IF_ERROR(note.position.WriteTensor(name, tensor));
  }
  return note;
}

}  // namespace tf_databuf
