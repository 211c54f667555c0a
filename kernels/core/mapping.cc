#include "kernels/core/mapping.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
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

// The whole pages that hold some of `bytes`.
absl::Span<char> PagesOf(absl::string_view bytes) {
  const size_t past_page = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  return {const_cast<char*>(bytes.data()) - past_page,
          bytes.empty() ? 0 : past_page + bytes.size()};
}

// Touching a missing page instead would read far around it, and wait.
void AskFor(absl::string_view bytes) {
  // Linux cuts a request down to a size that depends on the disk, and by default is at least this.
  // Where the first is not cut, the disk gets one read, and the others find nothing to do.
  constexpr size_t kUncut = 128 << 10;
  const absl::Span<char> pages = PagesOf(bytes);
  for (size_t done = 0; done < pages.size(); done += kUncut) {
    const size_t size = done == 0 ? pages.size() : std::min(kUncut, pages.size() - done);
    madvise(pages.data() + done, size, MADV_WILLNEED);
  }
}

bool AreCached(absl::string_view bytes) {
  unsigned char cached[512];
  const size_t page = getpagesize(), step = sizeof(cached) * page;
  const absl::Span<char> pages = PagesOf(bytes);
  for (size_t done = 0; done < pages.size(); done += step) {
    const size_t size = std::min(step, pages.size() - done);
    if (mincore(pages.data() + done, size, cached) != 0) return true;
    const auto is_cached = [](unsigned char state) { return state & 1; };
    if (!std::all_of(cached, cached + (size + page - 1) / page, is_cached)) return false;
  }
  return true;
}

// Reads one byte, and tells whether this thread had to turn to a disk for it.
bool ComesAtOnce(const char* byte) {
  const auto disk_reads = [] {
    rusage usage = {};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_inblock + usage.ru_majflt;
  };
  const int64_t before = disk_reads();
  AskFor({byte, 1});
  if (disk_reads() != before) return false;
  [[maybe_unused]] const char value = *static_cast<const volatile char*>(byte);
  return disk_reads() == before;
}

// The last byte of the last page that is not zero, or else the first of that page.
const volatile char* FindSentinel(absl::string_view bytes) {
  const size_t last_page = (bytes.size() - 1) / getpagesize() * getpagesize();
  AskFor(bytes.substr(last_page));
  const size_t found = bytes.substr(last_page).find_last_not_of('\0');
  return bytes.data() + last_page + (found == bytes.npos ? 0 : found);
}

class Mapping : public MappedFile {
 public:
  Mapping(Slot& slot, bool is_ours)
      : slot_(slot),
        is_ours_(is_ours),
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

  // Of another user's file, mincore() may claim that all is cached.
  bool InMemory(int64_t offset, int64_t size) const override {
    const absl::string_view part = bytes_.substr(offset, size);
    return is_ours_ || part.empty() ? AreCached(part) : ComesAtOnce(&part[part.size() / 2]);
  }
  void Fetch(int64_t offset, int64_t size) const override { AskFor(bytes_.substr(offset, size)); }

 private:
  Slot& slot_;
  const bool is_ours_;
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
      struct stat info;
      return std::make_unique<Mapping>(slot,
                                       fstat(descriptor, &info) == 0 && info.st_uid == geteuid());
    }
  }
  munmap(start, size);
  return nullptr;
}

}  // namespace tf_databuf
