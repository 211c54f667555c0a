// Steps of several environments, drawn as transitions or windows that lie within one episode.

#ifndef KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_
#define KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/core/buffer/anchors.h"
#include "kernels/core/buffer/buffer.h"
#include "kernels/core/buffer/episodes.h"
#include "kernels/core/buffer/priorities.h"

namespace tf_databuf {

// What goes with the rows of some steps: one value for each, where there are any.
struct StepMetadata {
  std::vector<uint8_t> is_last;
  std::optional<std::vector<uint8_t>> is_terminal;  // By default, every last step is.
  std::optional<std::vector<int64_t>> env_ids;      // By default, each environment has a step.
  std::optional<std::vector<double>> priorities;    // By default, the highest so far.
};

// `length` consecutive steps of an episode, or with padding fewer at the episode's edge.
struct WindowForm {
  enum Padding { kNone, kAtStart, kAtEnd };

  // The anchor is the first step, or with padding at the start the last.
  Reach reach() const;

  int64_t length;  // Positive.
  Padding padding = kNone;
};

// A step, and the one `n_step` later or else its episode's last.
struct TransitionForm {
  Reach reach() const;

  int64_t n_step;               // Positive.
  std::vector<int64_t> stacks;  // For each column, how many frames to stack; 0 leaves it as it is.
};

// How the rewards between a transition's two steps add up.
struct Discounting {
  double discount;
  size_t column;                      // Not of strings.
  double (*read)(const char* value);  // Of one of its values.
};

struct TransitionOutputs {
  OutputColumns step;
  OutputColumns next_step;
  void* rewards;  // For each transition, as many as a row has.
  void* discounts;
  bool as_doubles;              // These two, or else as floats.
  Executor* threads = nullptr;  // For writing large stacks.
};

// Each environment has a lane of the ring. Draws are with replacement: by priority where there is
// an alpha, and else uniformly, with weights of 1. A draw has the id and priority of its anchor.
class TrajectoryBuffer : public Buffer {
 public:
  // Where ReadEpisodes puts a value for each row.
  struct EpisodeOutputs {
    std::vector<void*> columns;
    int64_t* env_ids;
    bool *is_first, *is_last, *is_terminal;
  };

  TrajectoryBuffer(Ring ring, uint64_t seed, std::optional<double> alpha = std::nullopt,
                   RateLimit limit = {});

  // Fails: rows come through AddSteps.
  absl::Status Add(InputColumns columns, int64_t rows) override;

  // The steps of an environment that comes several times follow each other.
  absl::Status AddSteps(InputColumns columns, StepMetadata metadata);

  // Ends the open episodes at their newest steps, as a time limit would. By default, all.
  absl::Status EndEpisodes(std::optional<std::vector<int64_t>> env_ids);

  absl::Status Update(absl::Span<const int64_t> ids, absl::Span<const double> priorities) override;

  // Takes time in proportion to the rows held.
  int64_t CountAnchors(const Reach& reach) const;

  // Writes the windows one after the other. `mask` is null, or gets a flag for each of their steps.
  absl::Status SampleWindows(const WindowForm& form, OutputColumns columns, bool* mask,
                             const Drawn& drawn);

  absl::Status SampleTransitions(const TransitionForm& form, const Discounting& discounting,
                                 const TransitionOutputs& outputs, const Drawn& drawn);

  // All steps of the first environment, oldest first, then those of the second, and so on.
  absl::Status ReadEpisodes(Allocator<EpisodeOutputs> allocate) const;

 private:
  // Gives the ids, or all environments' for none.
  absl::StatusOr<std::vector<int64_t>> Environments(std::optional<std::vector<int64_t>> ids) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckMetadata(const StepMetadata& metadata) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // `why_none` completes the error where there is no anchor. Counts as a draw unless it fails.
  absl::StatusOr<std::vector<RingRow>> Draw(const Reach& reach, const Drawn& drawn,
                                            absl::FunctionRef<std::string()> why_none)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GatherPairs(absl::Span<const RingRow> steps, absl::Span<const RingRow> next_steps,
                   absl::Span<const int64_t> stacks, const TransitionOutputs& outputs) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void ClearMetadata() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExportMetadata(BufferState& state) const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasValidMetadata(const BufferState& state) const override;
  void ImportMetadata(const BufferState& state) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Episodes episodes_ ABSL_GUARDED_BY(mutex_);
  std::optional<Priorities> priorities_ ABSL_GUARDED_BY(mutex_);
  AnchorMasses masses_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_TRAJECTORY_BUFFER_H_
