// S3, Google Cloud Storage and Azure, through the gateway and the disk cache.

#ifndef KERNELS_CORE_CLOUD_CLOUD_FILE_SYSTEM_H_
#define KERNELS_CORE_CLOUD_CLOUD_FILE_SYSTEM_H_

#include "kernels/core/object_store.h"

namespace tf_databuf {

// For the URLs that have a route. A file's `inode` stands for its ETag.
ObjectStore& CloudFileSystem();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_CLOUD_CLOUD_FILE_SYSTEM_H_
