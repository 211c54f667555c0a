// The elements of a tensor of any dtype, in row-major order.

#ifndef KERNELS_TENSOR_ELEMENTS_H_
#define KERNELS_TENSOR_ELEMENTS_H_

#include <algorithm>
#include <cstdint>

#include "tensorflow/core/framework/resource_handle.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/framework/variant.h"

namespace tf_databuf {

template <typename T>
T* ElementsOf(const tensorflow::Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

// Copies `count` elements between tensors of one dtype. The two ranges do not overlap.
inline void CopyElements(const tensorflow::Tensor& source, int64_t from, tensorflow::Tensor& target,
                         int64_t to, int64_t count) {
  namespace tf = tensorflow;
  if (count == 0) return;
  const auto copy = [count](const auto* first, auto* out) { std::copy_n(first, count, out); };
  switch (target.dtype()) {
    case tf::DT_STRING:
      // Assigning a view would only copy the pointer.
      for (int64_t i = 0; i < count; ++i) {
        const tf::tstring& text = ElementsOf<tf::tstring>(source)[from + i];
        ElementsOf<tf::tstring>(target)[to + i].assign(text.data(), text.size());
      }
      return;
    case tf::DT_VARIANT:
      return copy(ElementsOf<tf::Variant>(source) + from, ElementsOf<tf::Variant>(target) + to);
    case tf::DT_RESOURCE:
      return copy(ElementsOf<tf::ResourceHandle>(source) + from,
                  ElementsOf<tf::ResourceHandle>(target) + to);
    default:
      const int64_t width = tf::DataTypeSize(target.dtype());
      std::copy_n(ElementsOf<char>(source) + from * width, count * width,
                  ElementsOf<char>(target) + to * width);
  }
}

}  // namespace tf_databuf

#endif  // KERNELS_TENSOR_ELEMENTS_H_
