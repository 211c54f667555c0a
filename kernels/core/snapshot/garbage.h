// Removes from a snapshot's folder what nobody needs any more.

#ifndef KERNELS_CORE_SNAPSHOT_GARBAGE_H_
#define KERNELS_CORE_SNAPSHOT_GARBAGE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/snapshot/runs.h"

namespace tf_databuf {

// Removes dead and losing runs. A finished snapshot and a saved run go too if they are from before
// `expiry_micros`, unless a writer is at work in the folder. With them go the files that describe
// them, and metadata that a crash left unpublished. Gives the runs that went, or that would go in a
// `dry_run`. Damaged or newer metadata is an error, and then nothing is touched.
absl::StatusOr<std::vector<RunInfo>> CollectGarbage(FileSystem& files, const std::string& folder,
                                                    int64_t expiry_micros, bool dry_run);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_GARBAGE_H_
