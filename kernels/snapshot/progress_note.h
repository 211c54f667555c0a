// What materialize leaves beside its run, so that a later call can continue it.

#ifndef KERNELS_SNAPSHOT_PROGRESS_NOTE_H_
#define KERNELS_SNAPSHOT_PROGRESS_NOTE_H_

#include <string>

#include "absl/status/statusor.h"
#include "tensorflow/core/framework/attr_value.pb.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// Named tensors that an iterator can save itself into and restore itself from, without Python.
class ProgressNote : public tensorflow::data::IteratorStateWriter,
                     public tensorflow::data::IteratorStateReader {
 public:
  using Tensor = tensorflow::Tensor;
  using tstring = tensorflow::tstring;
  using Name = absl::string_view;
  using Functions = tensorflow::FunctionLibraryRuntime;

  // A CRC32C of the rest, a version, each a uint32, and then a NameAttrList of the tensors.
  absl::StatusOr<std::string> Serialize() const;
  absl::Status Parse(absl::string_view bytes);

  // The note's own fields. One that was never set is empty.
  void Set(Name field, const std::string& value) {
    (*values_.mutable_attr())[std::string(field)].set_s(value);
  }
  std::string Get(Name field) const;

  absl::Status WriteTensor(Name key, const Tensor& value) override;
  absl::Status ReadTensor(Name key, Tensor* value) const override;
  bool Contains(Name key) const override { return values_.attr().count(std::string(key)) > 0; }

  // The other forms of those three.
  absl::Status WriteTensor(Name prefix, Name key, const Tensor& value) override {
    return WriteTensor(Join(prefix, key), value);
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
  static std::string Join(Name prefix, Name key) {
    return tensorflow::data::FullName(std::string(prefix), std::string(key));
  }

  tensorflow::NameAttrList values_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_PROGRESS_NOTE_H_
