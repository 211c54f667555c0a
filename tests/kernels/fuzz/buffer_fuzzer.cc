// Restores each kind of buffer from a saved state, and goes on using it. The input is a byte each
// for the kind, the rows and the number of priorities, then those, and then the header.

#include <memory>

#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "tests/kernels/fuzz/samples.h"

namespace tf_databuf {
namespace {

enum Kind { kUniform, kPrioritized, kTrajectory, kPrioritizedTrajectory, kNumKinds };

int64_t records[256];

int64_t LanesOf(int kind) { return kind >= kTrajectory ? 2 : 1; }

std::unique_ptr<Buffer> MakeBuffer(int kind) {
  Ring ring({{1, false, sizeof(int64_t)}}, 5, LanesOf(kind));
  if (kind == kUniform) return std::make_unique<Buffer>(std::move(ring), 0, RateLimit{1, 2, 3});
  if (kind == kPrioritized) return std::make_unique<PrioritizedBuffer>(std::move(ring), 0, 0.6);
  const std::optional<double> alpha = kind == kTrajectory ? std::nullopt : std::optional(0.6);
  return std::make_unique<TrajectoryBuffer>(std::move(ring), 0, alpha);
}

// Draws, and then adds two rows.
void Step(int kind, Buffer& buffer, bool is_last) {
  int64_t ids[2] = {}, next[4];
  float weights[2], rewards[2], discounts[2];
  bool mask[6];
  const Drawn drawn{0.4, absl::MakeSpan(ids), absl::MakeSpan(weights)};
  buffer.Sample(2, {records}).IgnoreError();
  if (kind == kPrioritized) {
    static_cast<PrioritizedBuffer&>(buffer).SampleByPriority({records}, drawn).IgnoreError();
  }
  if (kind >= kTrajectory) {
    auto& steps = static_cast<TrajectoryBuffer&>(buffer);
    const Discounting discounting{0.9, 0, [](const char* value) -> double { return *value; }};
    steps.SampleWindows({3, WindowForm::kAtStart}, {records}, mask, drawn).IgnoreError();
    steps.SampleTransitions({2, {2}}, discounting, {{records}, {next}, rewards, discounts}, drawn)
        .IgnoreError();
    steps.AddSteps({records}, {{is_last, false}}).IgnoreError();
  }
  buffer.Update(ids, {2, 3}).IgnoreError();
  buffer.Add({records}, 2).IgnoreError();
}

BufferState StateOf(const Buffer& buffer) {
  return *buffer.Export([](int64_t) { return OutputRecords{reinterpret_cast<char*>(records)}; });
}

// Whether the state is accepted.
bool Restore(absl::string_view input) {
  if (input.size() < 3) return false;
  const int kind = static_cast<uint8_t>(input[0]) % kNumKinds;
  const int64_t rows = static_cast<uint8_t>(input[1]);
  const size_t num_priorities = static_cast<uint8_t>(input[2]);
  std::vector<double> priorities;
  std::vector<int64_t> header;
  for (input.remove_prefix(3); input.size() >= 8; input.remove_prefix(8)) {
    if (priorities.size() < num_priorities) {
      priorities.push_back(LoadUnaligned<double>(input.data()));
    } else {
      header.push_back(LoadUnaligned<int64_t>(input.data()));
    }
  }
  const absl::StatusOr<BufferState> state =
      BufferState::Decode(header, priorities, {rows, LanesOf(kind), kind >= kTrajectory});
  const std::unique_ptr<Buffer> buffer = MakeBuffer(kind);
  if (!state.ok() || !buffer->Import(*state, {reinterpret_cast<char*>(records)}, rows).ok()) {
    return false;
  }
  for (int step = 0; step < 4; ++step) Step(kind, *buffer, step == 1);
  StateOf(*buffer).Header();
  return true;
}

void AddSeed(int kind, int64_t rows, const std::vector<double>& priorities,
             const std::vector<int64_t>& header) {
  static int number = 0;
  std::string input = {static_cast<char>(kind), static_cast<char>(rows),
                       static_cast<char>(priorities.size())};
  for (const double priority : priorities) AppendBytes(priority, &input);
  for (const int64_t value : header) AppendBytes(value, &input);
  if (!Restore(input)) std::abort();
  WriteSeed(number++, input);
}

}  // namespace
}  // namespace tf_databuf

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace tf_databuf;
  for (int kind = 0; kind < kNumKinds; ++kind) {
    const std::unique_ptr<Buffer> buffer = MakeBuffer(kind);
    for (int step = 0; step < 7; ++step) {
      Step(kind, *buffer, step % 3 == 1);
      const BufferState state = StateOf(*buffer);
      AddSeed(kind, state.rows(), state.priorities, state.Header());
    }
  }
  AddSeed(kTrajectory, 4, {0, 1, 0, 0}, {/*version=*/1, 4, 0, 7, 7});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tf_databuf::Restore({reinterpret_cast<const char*>(data), size});
  return 0;
}
