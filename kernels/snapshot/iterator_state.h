// Reading and writing an iterator's checkpoint, in a form that carries a version.

#ifndef KERNELS_SNAPSHOT_ITERATOR_STATE_H_
#define KERNELS_SNAPSHOT_ITERATOR_STATE_H_

#include <cstdint>
#include <string>

#include "kernels/core/format_version.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/dataset.h"

namespace tf_databuf {

// An iterator writes the oldest version that can hold its state. Version 2 is that of a writing
// pass, which may name an earlier position and the rows since.
inline constexpr int64_t kIteratorStateVersion = 1;
inline constexpr int64_t kNewestIteratorStateVersion = 2;

// Keeps its first error, so that a run of values needs one check.
class StateWriter {
 public:
  StateWriter(tensorflow::data::IteratorStateWriter* writer, const std::string& prefix,
              int64_t version = kIteratorStateVersion)
      : writer_(writer), prefix_(prefix) {
    Put("version", version);
  }

  void Put(absl::string_view name, int64_t value) {
    status_.Update(writer_->WriteScalar(prefix_, name, value));
  }
  void Put(absl::string_view name, const std::string& value) {
    status_.Update(writer_->WriteScalar(prefix_, name, tensorflow::tstring(value)));
  }
  void Put(absl::string_view name, const tensorflow::Tensor& value) {
    status_.Update(writer_->WriteTensor(prefix_, name, value));
  }

  const absl::Status& status() const { return status_; }

 private:
  tensorflow::data::IteratorStateWriter* const writer_;
  const std::string& prefix_;
  absl::Status status_;
};

// Keeps its first error, and gives empty values from then on.
class StateReader {
 public:
  StateReader(tensorflow::data::IteratorStateReader* reader, const std::string& prefix)
      : reader_(reader), prefix_(prefix) {
    if (!reader->Contains(prefix, "version")) {
      status_ = absl::NotFoundError(absl::StrCat(
          "The checkpoint was saved from another pipeline: it has no state for ", prefix, "."));
      return;
    }
    const int64_t version = Integer("version");
    status_.Update(CheckFormatVersion("The checkpoint", version, kNewestIteratorStateVersion));
  }

  int64_t Integer(absl::string_view name) { return Read<int64_t>(name); }
  std::string Text(absl::string_view name) { return Read<tensorflow::tstring>(name); }
  tensorflow::Tensor Tensor(absl::string_view name) {
    tensorflow::Tensor value;
    if (status_.ok()) status_ = reader_->ReadTensor(prefix_, name, &value);
    return value;
  }

  // For a value that not every checkpoint has.
  int64_t IntegerOrZero(absl::string_view name) {
    return reader_->Contains(prefix_, name) ? Integer(name) : 0;
  }

  const absl::Status& status() const { return status_; }

 private:
  template <typename T>
  T Read(absl::string_view name) {
    T value{};
    if (status_.ok()) status_ = reader_->ReadScalar(prefix_, name, &value);
    return value;
  }

  tensorflow::data::IteratorStateReader* const reader_;
  const std::string& prefix_;
  absl::Status status_;
};

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_ITERATOR_STATE_H_
