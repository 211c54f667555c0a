#include "kernels/position/saved_state.h"

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

template <typename T>
absl::Status ReadScalarAs(const SavedState& state, absl::string_view key, T* value) {
  tf::Tensor tensor;
  TDB_RETURN_IF_ERROR(state.ReadTensor(key, &tensor));
  if (tensor.dtype() != tf::DataTypeToEnum<T>::v() || tensor.dims() != 0) {
    return absl::DataLossError(absl::StrCat(key, " was saved with another type"));
  }
  *value = tensor.scalar<T>()();
  return absl::OkStatus();
}

}  // namespace

std::vector<absl::string_view> SavedState::Names() const {
  std::vector<absl::string_view> names;
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

absl::Status SavedState::CopyTo(tf::data::IteratorStateWriter* writer) const {
  for (const auto& [name, entry] : entries_) {
    TDB_RETURN_IF_ERROR(entry.prefix.empty()
                            ? writer->WriteTensor(entry.key, entry.value)
                            : writer->WriteTensor(entry.prefix, entry.key, entry.value));
  }
  return absl::OkStatus();
}

absl::Status SavedState::WriteTensor(Name prefix, Name key, const Tensor& value) {
  entries_[Join(prefix, key)] = {std::string(prefix), std::string(key), value};
  return absl::OkStatus();
}

absl::Status SavedState::ReadTensor(Name key, Tensor* value) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return absl::NotFoundError(absl::StrCat(key, " was not saved"));
  *value = found->second.value;
  return absl::OkStatus();
}

absl::Status SavedState::ReadScalar(Name key, int64_t* value) const {
  return ReadScalarAs(*this, key, value);
}

absl::Status SavedState::ReadScalar(Name key, tstring* value) const {
  return ReadScalarAs(*this, key, value);
}

std::string SavedState::Join(Name prefix, Name key) {
  if (prefix.empty()) return std::string(key);
  return tf::data::FullName(std::string(prefix), std::string(key));
}

tf::data::SerializationContext IgnoringExternalState() {
  tf::data::SerializationContext::Params params{};
  params.external_state_policy = tf::data::ExternalStatePolicy::POLICY_IGNORE;
  return tf::data::SerializationContext(params);
}

}  // namespace tf_databuf
