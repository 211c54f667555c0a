#include "kernels/core/snapshot/compression.h"

#include <new>

#if __has_include("external/zlib/zlib.h")
#include "external/snappy/snappy.h"
#include "external/zlib/zlib.h"
#elif __has_include(<zlib.h>)  // This TensorFlow leaves both to other packages.
#include <snappy.h>
#include <zlib.h>
#else
#error "zlib.h is missing. With conda-forge's TensorFlow, run: conda install -c conda-forge zlib"
#endif

namespace tf_databuf {

void AppendSnappy(absl::string_view bytes, std::string* out) {
  const size_t start = out->size();
  size_t size = snappy::MaxCompressedLength(bytes.size());
  out->resize(start + size);
  snappy::RawCompress(bytes.data(), bytes.size(), out->data() + start, &size);
  out->resize(start + size);
}

void AppendZlib(absl::string_view bytes, std::string* out) {
  const size_t start = out->size();
  uLongf size = compressBound(bytes.size());
  out->resize(start + size);
  // With a buffer of that size, only a lack of memory can fail.
  if (compress2(reinterpret_cast<Bytef*>(out->data() + start), &size,
                reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  out->resize(start + size);
}

bool UncompressSnappy(absl::string_view compressed, absl::Span<char> out) {
  size_t size = 0;
  return snappy::GetUncompressedLength(compressed.data(), compressed.size(), &size) &&
         size == out.size() &&
         snappy::RawUncompress(compressed.data(), compressed.size(), out.data());
}

bool UncompressZlib(absl::string_view compressed, absl::Span<char> out) {
  uLongf size = out.size();
  return uncompress(reinterpret_cast<Bytef*>(out.data()), &size,
                    reinterpret_cast<const Bytef*>(compressed.data()), compressed.size()) == Z_OK &&
         size == out.size();
}

}  // namespace tf_databuf
