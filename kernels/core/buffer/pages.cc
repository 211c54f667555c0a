#include "kernels/core/buffer/pages.h"

#include <sys/mman.h>

#include <cstdint>

#include "kernels/core/status.h"

namespace tf_databuf {

absl::StatusOr<Pages> Pages::Allocate(size_t bytes, bool huge_pages) {
  const size_t alignment = huge_pages ? 2 << 20 : 1;
  const size_t mapped = bytes + alignment;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", bytes, " more bytes."));
  }
#ifdef MADV_HUGEPAGE
  if (huge_pages) madvise(mapping, mapped, MADV_HUGEPAGE);  // Only a hint: it may fail.
#endif
  const size_t padding = -reinterpret_cast<uintptr_t>(mapping) % alignment;
  return Pages(mapping, mapped, static_cast<char*>(mapping) + padding);
}

void Pages::Unmap::operator()(void* mapping) const { munmap(mapping, bytes); }

}  // namespace tf_databuf
