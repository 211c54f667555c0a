#include "kernels/core/mapping.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace tf_databuf {
namespace {

// A signal handler can take no lock, so mappings stand in a fixed table of atomics.
struct Slot {
  std::atomic<char*> start;
  std::atomic<size_t> size;
  std::atomic<bool> faulted;
};

Slot slots[16384];  // A quarter of Linux's default limit on a process's mappings.
struct sigaction previous_action;

void OnBusError(int signal, siginfo_t* info, void* context) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  const bool is_fault = info->si_code > 0;
  for (Slot& slot : slots) {
    char* start = slot.start;
    if (!is_fault || address - reinterpret_cast<uintptr_t>(start) >= slot.size) continue;
    slot.faulted = true;
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    if (mmap(start, slot.size, PROT_READ, flags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(SIGBUS, &previous_action, nullptr);
  if (!is_fault) raise(signal);  // A fault happens again by itself.
}

bool InstallHandler() {
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGBUS, &action, &previous_action) == 0;
}

// The last byte of the last page that is not zero, or else the first of that page.
const volatile char* FindSentinel(absl::string_view bytes) {
  const size_t last_page = (bytes.size() - 1) / getpagesize() * getpagesize();
  const size_t found = bytes.substr(last_page).find_last_not_of('\0');
  return bytes.data() + last_page + (found == bytes.npos ? 0 : found);
}

class Mapping : public MappedFile {
 public:
  explicit Mapping(Slot& slot)
      : slot_(slot),
        bytes_(slot.start, slot.size),
        sentinel_(FindSentinel(bytes_)),
        expected_(*sentinel_) {}
  ~Mapping() override {
    slot_.size = 0;
    slot_.faulted = false;
    munmap(slot_.start.exchange(nullptr), bytes_.size());
  }

  absl::string_view bytes() const override { return bytes_; }
  bool faulted() const override {
    if (*sentinel_ != expected_) slot_.faulted = true;
    return slot_.faulted;
  }

 private:
  Slot& slot_;
  const absl::string_view bytes_;
  const volatile char* const sentinel_;
  const char expected_;
};

}  // namespace

std::unique_ptr<MappedFile> MapDescriptor(int descriptor, int64_t size) {
  static const bool protected_from_faults = InstallHandler();
  if (!protected_from_faults) return nullptr;
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) return nullptr;
  for (Slot& slot : slots) {
    char* vacant = nullptr;
    if (slot.start == nullptr &&
        slot.start.compare_exchange_strong(vacant, static_cast<char*>(start))) {
      slot.size = size;
      return std::make_unique<Mapping>(slot);
    }
  }
  munmap(start, size);
  return nullptr;
}

}  // namespace tf_databuf
