// Holds a block's strings of one column as numbers, with each different string once.

#ifndef KERNELS_CORE_SNAPSHOT_DICTIONARY_H_
#define KERNELS_CORE_SNAPSHOT_DICTIONARY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/core/snapshot/chunk_encoder.h"

namespace tf_databuf {

// Not thread-safe.
class Dictionary {
 public:
  // Adds the strings between consecutive `starts` of `bytes`, and gives how many. It stops at one
  // that is beyond a dictionary's limits.
  int64_t Add(const char* bytes, absl::Span<const int64_t> starts);

  // How much less it stores than the strings' size before encoding; 0 unless it is worth storing.
  int64_t savings() const;

  // Appends the strings as a block holds them without a dictionary.
  void Expand(std::string* ends, std::string* values) const;

  EncodedChunk EncodeCodes() const;
  EncodedChunk EncodeEntries() const;

 private:
  // All of a string of up to 16 bytes, and a hash of a longer one.
  struct Key {
    static Key Of(absl::string_view string);
    uint64_t Hash() const;

    uint64_t head;
    uint64_t tail;
    size_t size;
  };

  absl::string_view entry(size_t code) const {
    return absl::string_view(bytes_.data() + ends_[code] - keys_[code].size, keys_[code].size);
  }
  uint16_t& SlotFor(const Key& key, absl::string_view string);
  void Grow();
  int code_bits() const;

  std::vector<uint16_t> codes_;
  int64_t string_bytes_ = 0;  // Of the strings that the codes stand for.

  std::string bytes_;
  std::vector<uint32_t> ends_;
  std::vector<Key> keys_;
  std::vector<uint16_t> slots_;  // A hash table of each code plus one.
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_SNAPSHOT_DICTIONARY_H_
