// What a pass under a reader_func shares with the datasets of its shards, which a function makes.

#ifndef KERNELS_READING_STORED_SHARDS_H_
#define KERNELS_READING_STORED_SHARDS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/core/shared_by_name.h"
#include "kernels/core/snapshot/open_tables.h"
#include "kernels/snapshot/environment.h"

namespace tf_databuf {

// Thread-safe.
struct StoredShards {
  explicit StoredShards(const std::string& folder) : open_tables(OpenTablesFor(folder)) {}

  static std::shared_ptr<StoredShards> Of(const std::string& folder) {
    return SharedByName<StoredShards>(folder, folder);
  }

  const std::shared_ptr<OpenTables> open_tables;  // Keeps the snapshot open between two shards.
  // How many could not be made. The error cannot say so: tf.data drops a function's payloads.
  std::atomic<int64_t> lost{0};
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_STORED_SHARDS_H_
