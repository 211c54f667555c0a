// The few functions of Python's stable ABI and of NumPy's that the library calls.
//
// They are declared here, so that building needs the headers of neither, and are weak, so that the
// library also loads into a process without Python. All require the GIL, and give null with an
// exception set if they fail.

#ifndef KERNELS_NUMPY_PYTHON_H_
#define KERNELS_NUMPY_PYTHON_H_

#include <sys/types.h>

#include <cstdint>
#include <memory>

extern "C" {

using PyObject = struct _object;

[[gnu::weak]] void Py_IncRef(PyObject*);
[[gnu::weak]] void Py_DecRef(PyObject*);
[[gnu::weak]] PyObject* Py_BuildValue(const char* format, ...);
[[gnu::weak]] PyObject* PyBytes_FromStringAndSize(const char*, ssize_t);
[[gnu::weak]] PyObject* PyLong_FromLongLong(long long);
[[gnu::weak]] PyObject* PyList_New(ssize_t);
[[gnu::weak]] PyObject* PyList_GetItem(PyObject*, ssize_t);       // Lends the item.
[[gnu::weak]] int PyList_SetItem(PyObject*, ssize_t, PyObject*);  // Takes the reference.
[[gnu::weak]] PyObject* PyCapsule_New(void*, const char* name, void (*destroy)(PyObject*));
[[gnu::weak]] void* PyCapsule_GetPointer(PyObject*, const char* name);

}  // extern "C"

namespace tf_databuf {

struct DropReference {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Reference = std::unique_ptr<PyObject, DropReference>;

template <typename T>
T& ContentOf(PyObject* capsule) {
  return *static_cast<T*>(PyCapsule_GetPointer(capsule, nullptr));
}

// An object that owns `content`. Unlike a finalizer in Python, its end cannot swallow a Ctrl-C.
template <typename T, typename Deleter>
PyObject* CapsuleOf(std::unique_ptr<T, Deleter> content) {
  PyObject* capsule =
      PyCapsule_New(content.get(), nullptr, [](PyObject* own) { Deleter()(&ContentOf<T>(own)); });
  if (capsule != nullptr) content.release();
  return capsule;
}

// A list of what `make` gives for each number below `size`.
template <typename Make>
PyObject* ListOf(ssize_t size, Make make) {
  Reference list(PyList_New(size));
  for (ssize_t i = 0; list != nullptr && i < size; ++i) {
    PyObject* item = make(i);
    if (item == nullptr) return nullptr;
    PyList_SetItem(list.get(), i, item);
  }
  return list.release();
}

// NumPy's table of functions, whose places are the same in all its versions.
class NumPy {
 public:
  explicit NumPy(PyObject* array_api) : table_(&ContentOf<void*>(array_api)) {}

  // A writable array in C's order over `data`, which lasts as long as `owner`.
  PyObject* ArrayOver(void* data, PyObject* dtype, int rank, const intptr_t* shape,
                      Reference owner) const {
    constexpr int kType = 2, kNewFromDescr = 94, kSetBaseObject = 282;
    constexpr int kContiguousAlignedWritable = 0x501;
    using New =
        PyObject*(void*, PyObject*, int, const intptr_t*, const intptr_t*, void*, int, PyObject*);
    using SetBase = int(PyObject*, PyObject*);
    if (owner == nullptr) return nullptr;
    Py_IncRef(dtype);
    Reference array(reinterpret_cast<New*>(table_[kNewFromDescr])(
        table_[kType], dtype, rank, shape, nullptr, data, kContiguousAlignedWritable, nullptr));
    if (array == nullptr ||
        reinterpret_cast<SetBase*>(table_[kSetBaseObject])(array.get(), owner.release()) != 0) {
      return nullptr;
    }
    return array.release();
  }

 private:
  void** const table_;
};

}  // namespace tf_databuf

#endif  // KERNELS_NUMPY_PYTHON_H_
