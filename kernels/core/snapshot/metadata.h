// snapshot.metadata: the JSON file that names a snapshot's files, and its one commit point.

#ifndef KERNELS_CORE_SNAPSHOT_METADATA_H_
#define KERNELS_CORE_SNAPSHOT_METADATA_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/json.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

inline constexpr char kMetadataName[] = "snapshot.metadata";
inline constexpr int kFormatVersion = 1;
inline constexpr int64_t kMaxMetadataBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxIndexBytes = int64_t{1} << 30;
inline constexpr int kMaxShards = 1 << 20;

struct SegmentFile {
  std::string name;  // Relative to its run's folder.
  int64_t size = 0;
  int shard = 0;
};

// Consecutive rows in files that never change again. Their index ends the first file.
struct Segment {
  std::string run;
  int64_t rows = 0;
  std::vector<SegmentFile> files;
  int64_t index_size = 0;
  uint32_t index_crc = 0;

  // Relative to the snapshot's folder.
  std::string path(int file) const { return JoinPath(run, files[file].name); }
};

// What a writer has stored.
struct Contents {
  int64_t rows = 0;
  int64_t bytes = 0;            // Of the rows before encoding.
  uint32_t digest = 0;          // A CRC32C of the rows in order, however they are cut or encoded.
  std::vector<int64_t> shards;  // The value of shard_func that each shard stands for.
  std::vector<Segment> segments;
};

struct Metadata {
  bool finished = false;
  int64_t created_micros = 0;     // Since 1970.
  std::vector<std::string> runs;  // The folders that it keeps: one, or one for each part.
  std::string staged_run;         // While a folder of this name exists, it stands for runs[0].
  Schema schema;
  Json::Value element_spec;  // How Python nests the columns.
  Json::Value ingredients;   // What the key was computed from.
  Contents contents;

  // Equal for snapshots that hold the same rows in the same order.
  std::string Identity() const;

  bool Keeps(absl::string_view run) const;
};

std::string FormatMetadata(const Metadata& metadata);

// DataLoss for damaged text and Unimplemented for a newer format, in a message that starts with
// `what`. No name in the result leads out of the snapshot's folder.
absl::StatusOr<Metadata> ParseMetadata(absl::string_view text,
                                       absl::string_view what = kMetadataName);

// The metadata in a snapshot's folder, which need not be finished; none if there is no such file.
absl::StatusOr<std::optional<Metadata>> ReadMetadata(FileSystem& files, const std::string& folder,
                                                     absl::string_view name = kMetadataName);

// DataLoss that says `problem` about the snapshot in `folder`, and what to do.
absl::Status DamageError(absl::string_view folder, absl::string_view problem);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_METADATA_H_
