#include "kernels/numpy/batch_memory.h"

#include <cstdint>
#include <cstdlib>
#include <string>

namespace tf_databuf {
namespace {

// posix_memalign() takes the arena's lock and splits a chunk for every call, which is several times
// as slow as malloc(). So this asks for more, and notes the start before the aligned address.
class AligningAllocator : public tensorflow::Allocator {
 public:
  std::string Name() override { return "databuf_batches"; }

  void* AllocateRaw(size_t alignment, size_t bytes) override {
    char* const start = static_cast<char*>(std::malloc(bytes + alignment));
    if (start == nullptr) return nullptr;
    void* const aligned = start + alignment - reinterpret_cast<uintptr_t>(start) % alignment;
    static_cast<void**>(aligned)[-1] = start;
    return aligned;
  }

  void DeallocateRaw(void* aligned) override { std::free(static_cast<void**>(aligned)[-1]); }
};

}  // namespace

tensorflow::Allocator* BatchAllocator() {
  static tensorflow::Allocator* const allocator = new AligningAllocator;
  return allocator;
}

}  // namespace tf_databuf
