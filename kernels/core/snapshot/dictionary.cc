#include "kernels/core/snapshot/dictionary.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "absl/base/attributes.h"
#include "kernels/core/random.h"

namespace tf_databuf {
namespace {

constexpr size_t kMaxKeyBytes = 16;

// Nearly every string is found at the first try, so that the processor can run ahead.
constexpr size_t kSlotsPerEntry = 16;

}  // namespace

// Two loads that may overlap cover a short string, where a loop would mispredict its length.
inline Dictionary::Key Dictionary::Key::Of(absl::string_view string) {
  const char* data = string.data();
  const size_t size = string.size();
  if (size > kMaxKeyBytes) return {std::hash<std::string_view>()({data, size}), 0, size};
  if (size >= 8) {
    return {LoadUnaligned<uint64_t>(data), LoadUnaligned<uint64_t>(data + size - 8), size};
  }
  if (size >= 4) {
    return {LoadUnaligned<uint32_t>(data), LoadUnaligned<uint32_t>(data + size - 4), size};
  }
  if (size == 0) return {0, 0, 0};
  const auto byte = [data](size_t i) { return uint64_t{static_cast<uint8_t>(data[i])}; };
  return {byte(0) << 8 | byte(size / 2), byte(size - 1), size};
}

inline uint64_t Dictionary::Key::Hash() const {
  // The halves of a product, folded: all of both factors reaches its low bits.
  const __uint128_t product = __uint128_t{head ^ Mix(1)} * ((tail + size) ^ Mix(2));
  return product ^ product >> 64;
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline uint16_t& Dictionary::SlotFor(const Key& key,
                                                                  absl::string_view string) {
  for (uint64_t place = key.Hash();; ++place) {
    uint16_t& slot = slots_[place & (slots_.size() - 1)];
    if (slot == 0) return slot;
    const Key& known = keys_[slot - 1];
    if (known.head == key.head && known.tail == key.tail && known.size == key.size &&
        (key.size <= kMaxKeyBytes || entry(slot - 1) == string)) {
      return slot;
    }
  }
}

void Dictionary::Grow() {
  slots_.assign(std::max<size_t>(64, 2 * slots_.size()), 0);
  for (size_t code = 0; code < keys_.size(); ++code) SlotFor(keys_[code], entry(code)) = code + 1;
}

int64_t Dictionary::Add(const char* bytes, absl::Span<const int64_t> starts) {
  if (slots_.empty()) Grow();
  const size_t before = codes_.size(), count = starts.size() - 1;
  codes_.resize(before + count);
  size_t added = 0;
  for (; added < count; ++added) {
    const absl::string_view string(bytes + starts[added], starts[added + 1] - starts[added]);
    if (string.size() > kMaxEntryBytes) break;
    const Key key = Key::Of(string);
    uint16_t& slot = SlotFor(key, string);
    if (slot == 0) {
      if (keys_.size() == kMaxEntries) break;
      bytes_.append(string.data(), string.size());
      ends_.push_back(bytes_.size());
      keys_.push_back(key);
      slot = keys_.size();
      codes_[before + added] = slot - 1;
      if (kSlotsPerEntry * keys_.size() > slots_.size()) Grow();
    } else {
      codes_[before + added] = slot - 1;
    }
  }
  codes_.resize(before + added);
  string_bytes_ += starts[added] - starts[0];
  return added;
}

int Dictionary::code_bits() const {
  return keys_.size() <= 2 ? 1 : 64 - __builtin_clzll(keys_.size() - 1);
}

int64_t Dictionary::savings() const {
  const int64_t count = codes_.size();
  const int64_t stored = CodeBytes(count, code_bits()) + 4 * ends_.size() + bytes_.size();
  // Without it, the end of a string would be narrowed to about two bytes.
  const bool saves_a_quarter = 4 * stored <= 3 * (string_bytes_ + 2 * count);
  return saves_a_quarter ? string_bytes_ + 8 * count - stored : 0;
}

void Dictionary::Expand(std::string* ends, std::string* values) const {
  values->reserve(values->size() + string_bytes_);
  for (const uint16_t code : codes_) {
    values->append(entry(code).data(), entry(code).size());
    AppendBytes<int64_t>(values->size(), ends);
  }
}

EncodedChunk Dictionary::EncodeCodes() const {
  const int bits = code_bits();
  std::string packed(CodeBytes(codes_.size(), bits), '\0');
  char* out = packed.data();
  uint32_t pending = 0;
  int filled = 0;
  for (const uint16_t code : codes_) {
    pending |= uint32_t{code} << filled;
    std::memcpy(out, &pending, sizeof(pending));
    filled += bits;
    out += filled / 8;
    pending >>= filled / 8 * 8;
    filled %= 8;
  }
  return EncodedAs(Codec::kCodes, codes_.size(), bits, std::move(packed));
}

EncodedChunk Dictionary::EncodeEntries() const {
  std::string stored(reinterpret_cast<const char*>(ends_.data()), 4 * ends_.size());
  return EncodedAs(Codec::kDictionary, ends_.size(), 1, std::move(stored += bytes_));
}

}  // namespace tf_databuf
