// What tf_databuf/snapshots/ calls through ctypes, since an audit hook may run where no op can.
// A null `token` stands for every Python function.

#include <memory>
#include <vector>

#include "kernels/core/interruption.h"
#include "kernels/snapshot/key/source_watch.h"

namespace {

using tf_databuf::SourceWatch;

std::vector<std::shared_ptr<SourceWatch>> WatchesOf(const char* token) {
  return token == nullptr ? SourceWatch::Of({}) : SourceWatch::Of({std::string(token)});
}

}  // namespace

extern "C" {

void tf_databuf_watch_interrupts() { tf_databuf::WatchInterrupts(); }

bool tf_databuf_is_watching(const char* token) { return !WatchesOf(token).empty(); }

void tf_databuf_note_access(const char* token, int access, const char* name) {
  for (const auto& watch : WatchesOf(token)) {
    watch->Note(static_cast<SourceWatch::Access>(access), name);
  }
}
}
