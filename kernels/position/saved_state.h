// An iterator's state in memory, where it can be looked at before it is stored.

#ifndef KERNELS_POSITION_SAVED_STATE_H_
#define KERNELS_POSITION_SAVED_STATE_H_

#include <map>
#include <string>
#include <vector>

#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Named tensors that an iterator saves itself into and restores itself from. It copies none.
class SavedState : public tensorflow::data::IteratorStateWriter,
                   public tensorflow::data::IteratorStateReader {
 public:
  using Tensor = tensorflow::Tensor;
  using tstring = tensorflow::tstring;
  using Name = absl::string_view;
  using Functions = tensorflow::FunctionLibraryRuntime;

  // A checkpoint finds a value only by the names that it was written with, so those are kept.
  struct Entry {
    std::string prefix;  // Empty if `key` is the full name.
    std::string key;
    Tensor value;
  };

  // The interfaces have no state, but cannot be copied.
  SavedState() = default;
  SavedState(const SavedState& other) : entries_(other.entries_) {}
  SavedState(SavedState&& other) : entries_(std::move(other.entries_)) {}
  SavedState& operator=(SavedState other) {
    entries_ = std::move(other.entries_);
    return *this;
  }

  // By full name.
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }
  std::vector<absl::string_view> Names() const;

  absl::Status CopyTo(tensorflow::data::IteratorStateWriter* writer) const;

  absl::Status WriteTensor(Name prefix, Name key, const Tensor& value) override;
  absl::Status ReadTensor(Name key, Tensor* value) const override;
  bool Contains(Name key) const override { return entries_.find(key) != entries_.end(); }

  // The other forms of those three.
  absl::Status WriteTensor(Name key, const Tensor& value) override {
    return WriteTensor("", key, value);
  }
  absl::Status WriteScalar(Name key, int64_t value) override {
    return WriteTensor(key, Tensor(value));
  }
  absl::Status WriteScalar(Name key, const tstring& value) override {
    return WriteTensor(key, Tensor(value));
  }
  absl::Status WriteScalar(Name prefix, Name key, int64_t value) override {
    return WriteTensor(prefix, key, Tensor(value));
  }
  absl::Status WriteScalar(Name prefix, Name key, const tstring& value) override {
    return WriteTensor(prefix, key, Tensor(value));
  }
  absl::Status ReadTensor(Name prefix, Name key, Tensor* value) const override {
    return ReadTensor(Join(prefix, key), value);
  }
  absl::Status ReadTensor(Functions*, Name key, Tensor* value) const override {
    return ReadTensor(key, value);
  }
  absl::Status ReadTensor(Functions*, Name prefix, Name key, Tensor* value) const override {
    return ReadTensor(prefix, key, value);
  }
  absl::Status ReadScalar(Name key, int64_t* value) const override;
  absl::Status ReadScalar(Name key, tstring* value) const override;
  absl::Status ReadScalar(Name prefix, Name key, int64_t* value) const override {
    return ReadScalar(Join(prefix, key), value);
  }
  absl::Status ReadScalar(Name prefix, Name key, tstring* value) const override {
    return ReadScalar(Join(prefix, key), value);
  }
  bool Contains(Name prefix, Name key) const override { return Contains(Join(prefix, key)); }

 private:
  static std::string Join(Name prefix, Name key);

  std::map<std::string, Entry, std::less<>> entries_;
};

// For a save whose caller has judged the pipeline's stateful ops itself.
tensorflow::data::SerializationContext IgnoringExternalState();

}  // namespace tf_databuf

#endif  // KERNELS_POSITION_SAVED_STATE_H_
