// snapshot.metadata: the JSON file that names a snapshot's files, and its one commit point.

#ifndef KERNELS_CORE_SNAPSHOT_METADATA_H_
#define KERNELS_CORE_SNAPSHOT_METADATA_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/file_system.h"
#include "kernels/core/json.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

inline constexpr char kMetadataName[] = "snapshot.metadata";
inline constexpr int kFormatVersion = 2;

// What a reader has to know beyond version 1. The metadata lists those that its snapshot uses.
inline constexpr char kPagesFeature[] = "page_checksums";
inline constexpr char kDictionaryFeature[] = "dictionary";

inline constexpr int64_t kMaxMetadataBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxIndexBytes = int64_t{1} << 30;
inline constexpr int kMaxShards = 1 << 20;

struct SegmentFile {
  std::string name;  // Relative to its run's folder.
  int64_t size = 0;
  int shard = 0;
};

// The pages of a segment of version 1.
inline constexpr int64_t kWholeChunks = std::numeric_limits<int64_t>::max();

// Consecutive rows in files that never change again. Their index ends the first file.
struct Segment {
  std::string run;
  int64_t rows = 0;
  std::vector<SegmentFile> files;
  int64_t index_size = 0;
  uint32_t index_crc = 0;
  int64_t page_bytes = kWholeChunks;  // How much of a chunk one checksum covers.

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
  std::set<std::string> features;
  std::optional<uint32_t> former_digest;  // What release 0.1 made of the digests of these parts.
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
  Json::Value labels;  // Python's: the user's name and metadata, and the columns' Arrow types.

  // Equal for snapshots that hold the same rows in the same order.
  std::string Identity() const;

  // The identity by which checkpoints of release 0.1 know these rows. It differs only for parts.
  std::string FormerIdentity() const;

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

// The DamageError() for a mapping that has failed.
absl::Status CutShortError(absl::string_view folder, absl::string_view file);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_METADATA_H_
