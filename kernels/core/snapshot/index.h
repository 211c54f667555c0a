// A segment's index: where its blocks are, and how their chunks are encoded.

#ifndef KERNELS_CORE_SNAPSHOT_INDEX_H_
#define KERNELS_CORE_SNAPSHOT_INDEX_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/snapshot/block_builder.h"
#include "kernels/core/snapshot/chunk.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/schema.h"

namespace tf_databuf {

void AppendIndexEntry(const EncodedBlock& block, int file, std::string* entries);

// `order[i]` is the place of the segment's row i among the rows of its blocks; empty if it is i.
std::string FinishIndex(int64_t num_blocks, absl::string_view entries,
                        absl::Span<const uint32_t> order);

// Immutable. It keeps pointing into the bytes that it was parsed from.
class Index {
 public:
  struct Block {
    int64_t offset;
    int32_t rows;
    int32_t file;
  };

  // Checks that the blocks hold the segment's rows and fill its files, and that every chunk is
  // plausible. An error's message continues a sentence whose subject is the index.
  static absl::StatusOr<Index> Parse(absl::string_view bytes, const Schema& schema,
                                     const Segment& segment);

  int num_blocks() const { return static_cast<int>(blocks_.size()); }
  const Block& block(int number) const { return blocks_[number]; }
  const ChunkInfo& chunk(int block, int number) const { return entry(block, number).info; }

  // Whether `stored`, all of a chunk's bytes, has the chunk's checksums.
  bool Verifies(int block, int number, absl::string_view stored) const;

  // The same for one of its pages.
  bool VerifiesPage(int block, int number, int64_t page, absl::string_view stored) const;
  int64_t page_bytes() const { return page_bytes_; }

  // Its memory, without the bytes that it was parsed from.
  int64_t held_bytes() const;

  // The place of each block's first row, and last the number of rows.
  absl::Span<const int64_t> starts() const { return starts_; }

  // Whether it still needs the bytes that it was parsed from.
  bool needs_bytes() const { return !bytes_.empty(); }

  bool reorders() const { return !order_.empty(); }

  // May be out of range only if the bytes changed after Parse().
  int64_t PlaceOf(int64_t row) const {
    return reorders() ? LoadUnaligned<uint32_t>(order_.data() + 4 * row) : row;
  }

 private:
  struct Entry {
    ChunkInfo info;
    uint32_t checksum;    // Of the first page.
    uint32_t more_start;  // Where in the index's bytes those of the other pages are.
  };

  Index() = default;

  const Entry& entry(int block, int number) const {
    return chunks_[int64_t{block} * num_chunks_ + number];
  }

  absl::string_view bytes_;
  int64_t page_bytes_ = 0;
  int num_chunks_ = 0;
  std::vector<Block> blocks_;
  std::vector<Entry> chunks_;
  std::vector<int64_t> starts_;
  absl::string_view order_;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_INDEX_H_
