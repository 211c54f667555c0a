// Memory mapping that outlives its file.
//
// Touching a page of a file that has shrunk, or whose disk or server fails, raises SIGBUS. The
// first mapping installs a handler that puts zeros in place of the mapping and marks it as
// faulted, and hands every other SIGBUS to the handler that was there before.
//
// The page in which a file now ends raises nothing, and shows zeros past the end. So faulted() also
// looks at a byte of the last page: after any cut that changes what is read, it is zero or gone.

#ifndef KERNELS_CORE_MAPPING_H_
#define KERNELS_CORE_MAPPING_H_

#include <cstdint>
#include <memory>

#include "kernels/core/file_system.h"

namespace tf_databuf {

// Null if the file cannot be mapped, or the process has 16,384 such mappings already.
std::unique_ptr<MappedFile> MapDescriptor(int descriptor, int64_t size);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_MAPPING_H_
