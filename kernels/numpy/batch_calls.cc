// What tf_databuf/batches/ calls. An op for each batch would cost more than reading a small one.

#include <memory>
#include <string>

#include "kernels/core/errors.h"
#include "kernels/numpy/batch_iterator.h"
#include "kernels/numpy/python.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

REGISTER_OP("DatabufReaderAddress")
    .Input("reader: variant")
    .Output("address: int64")
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Where a reader's dataset lies in this process, for as long as `reader` is held.");

absl::Status ReaderAddress(tf::OpKernelContext* ctx) {
  tf::data::DatasetBase* dataset = nullptr;
  TDB_RETURN_IF_ERROR(tf::data::GetDatasetFromVariantTensor(ctx->input(0), &dataset));
  const auto* reader = dynamic_cast<const EpochDataset*>(dataset);
  if (reader == nullptr) return absl::InvalidArgumentError("The dataset is not a reader.");
  ctx->set_output(0, tf::Tensor(int64_t{reinterpret_cast<intptr_t>(reader)}));
  return absl::OkStatus();
}

REGISTER_KERNEL_BUILDER(Name("DatabufReaderAddress").Device(tf::DEVICE_CPU),
                        FunctionOp<ReaderAddress>);

struct DeleteUnlessForked {
  void operator()(BatchIterator* iterator) const {
    if (iterator->owner().IsThisOne()) delete iterator;
  }
};

PyObject* PythonBytes(absl::string_view text) {
  return PyBytes_FromStringAndSize(text.data(), text.size());
}

// The code, the message, and whether the same batch will be tried again.
PyObject* TupleOf(const absl::Status& status) {
  return Py_BuildValue("iNi", static_cast<int>(status.code()), PythonBytes(status.message()),
                       int{Means(Meaning::kPositionKept, status)});
}

// Numbers as an array over the tensor's memory, strings as a list of bytes and a shape, and
// variants serialized. Each array has an owner of its own, so that a label keeps no image alive.
PyObject* ValueOf(const tf::Tensor& tensor, PyObject* dtype, const NumPy& numpy) {
  const auto shape = tensor.shape().dim_sizes();
  if (tensor.dtype() == tf::DT_STRING) {
    const auto* strings = static_cast<const tf::tstring*>(tensor.data());
    Reference values(
        ListOf(tensor.NumElements(), [&](ssize_t i) { return PythonBytes(strings[i]); }));
    if (values == nullptr) return nullptr;
    const auto size = [&](ssize_t axis) { return PyLong_FromLongLong(shape[axis]); };
    return Py_BuildValue("ON", values.get(), ListOf(shape.size(), size));
  }
  if (tensor.dtype() == tf::DT_VARIANT) {
    tf::TensorProto proto;
    tensor.AsProtoTensorContent(&proto);
    return PythonBytes(proto.SerializeAsString());
  }
  alignas(tf::Allocator::kAllocatorAlignment) static char no_elements[1];
  return numpy.ArrayOver(tensor.NumElements() > 0 ? tensor.data() : no_elements, dtype,
                         shape.size(), shape.data(),
                         Reference(CapsuleOf(std::make_unique<tf::Tensor>(tensor))));
}

}  // namespace

// All but the last are called with the GIL, which is the iterator's lock.
extern "C" {

// An owner for a new iterator, and the iterator's address.
PyObject* tf_databuf_open_batches(const EpochDataset* reader) {
  std::unique_ptr<BatchIterator, DeleteUnlessForked> iterator(new BatchIterator(*reader));
  const long long address = reinterpret_cast<intptr_t>(iterator.get());
  return Py_BuildValue("NL", CapsuleOf(std::move(iterator)), address);
}

PyObject* tf_databuf_restore_batches(BatchIterator* iterator, const char* state) {
  return TupleOf(iterator->Restore(state));
}

PyObject* tf_databuf_state_of_batches(BatchIterator* iterator, int64_t taken) {
  return PythonBytes(iterator->State(taken));
}

// A list of the batch's values, None if it has to be waited for, or a status. That is in a tuple
// with whether it is an outcome, which counts as taken.
PyObject* tf_databuf_peek_at_batch(BatchIterator* iterator, int64_t taken, PyObject* dtypes,
                                   PyObject* array_api) {
  const auto found = iterator->Peek(taken);
  if (!found.ok()) return Py_BuildValue("Ni", TupleOf(found.status()), 0);
  const BatchIterator::Outcome* outcome = found->get();
  if (outcome == nullptr) return Py_BuildValue("");
  if (!outcome->status.ok()) return Py_BuildValue("Ni", TupleOf(outcome->status), 1);
  const NumPy numpy(array_api);
  return ListOf(outcome->tensors.size(), [&](ssize_t i) {
    PyObject* dtype = PyList_GetItem(dtypes, i);
    return dtype == nullptr ? nullptr : ValueOf(outcome->tensors[i], dtype, numpy);
  });
}

// Returns soon in any case, so that Python can act on signals.
void tf_databuf_wait_for_batch(BatchIterator* iterator, int64_t taken) {
  iterator->Wait(taken, std::chrono::milliseconds(50));
}

}  // extern "C"
}  // namespace tf_databuf
