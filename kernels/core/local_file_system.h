#ifndef KERNELS_CORE_LOCAL_FILE_SYSTEM_H_
#define KERNELS_CORE_LOCAL_FILE_SYSTEM_H_

#include "kernels/core/file_system.h"

namespace tf_databuf {

// Local paths, through POSIX calls. TensorFlow's Env would not do for them: its Sync() does not
// reach the disk, its rename always replaces, and it has no locks.
FileSystem& LocalFileSystem();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_LOCAL_FILE_SYSTEM_H_
