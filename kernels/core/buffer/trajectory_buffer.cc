#include "kernels/core/buffer/trajectory_buffer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

absl::Status NoPrioritiesError() {
  return absl::InvalidArgumentError("this buffer has no priorities. Make it with alpha=.");
}

void SetReal(void* values, size_t index, double value, bool as_double) {
  if (as_double) {
    static_cast<double*>(values)[index] = value;
  } else {
    static_cast<float*>(values)[index] = value;
  }
}

}  // namespace

Reach WindowForm::reach() const {
  if (padding == kAtStart) return {length - 1, 0, 0};
  return {0, length - 1, padding == kAtEnd ? 0 : length - 1};
}

Reach TransitionForm::reach() const {
  int64_t deepest = 1;
  for (int64_t depth : stacks) deepest = std::max(deepest, depth);
  return {deepest - 1, n_step, 1};
}

TrajectoryBuffer::TrajectoryBuffer(Ring ring, uint64_t seed, std::optional<double> alpha,
                                   RateLimit limit)
    : Buffer(std::move(ring), seed, limit), episodes_(lanes()) {
  if (alpha) priorities_.emplace(*alpha);
}

absl::Status TrajectoryBuffer::Add(InputColumns columns, int64_t rows) {
  return absl::InvalidArgumentError("a step needs \"is_last\".");
}

absl::Status TrajectoryBuffer::AddSteps(InputColumns columns, StepMetadata metadata) {
  MutexLock lock(mutex_);
  TDB_RETURN_IF_ERROR(CheckMetadata(metadata));
  TDB_ASSIGN_OR_RETURN(const auto envs, Environments(std::move(metadata.env_ids)));
  TDB_RETURN_IF_ERROR(AppendTo(envs, columns));

  // An environment may have come several times, so its rows' numbers count back from its newest.
  std::vector<int64_t> later(lanes().count());
  for (int64_t env : envs) ++later[env];
  const std::vector<uint8_t>& is_terminal =
      metadata.is_terminal ? *metadata.is_terminal : metadata.is_last;
  for (size_t i = 0; i < envs.size(); ++i) {
    const RingRow row{envs[i], lanes()[envs[i]].next - later[envs[i]]--};
    episodes_.Add(lanes(), row, metadata.is_last[i], is_terminal[i]);
    if (!priorities_) continue;
    priorities_->Set(lanes(), row,
                     metadata.priorities ? (*metadata.priorities)[i] : priorities_->highest());
  }
  return absl::OkStatus();
}

absl::Status TrajectoryBuffer::CheckMetadata(const StepMetadata& metadata) const {
  const int64_t rows = metadata.is_last.size();
  if (!metadata.env_ids && rows != lanes().count()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"step\" has ", rows, " rows, but num_envs is ", lanes().count(),
                     ". Give \"env_ids\" to add steps for some environments."));
  }
  for (int64_t i = 0; metadata.is_terminal && i < rows; ++i) {
    if ((*metadata.is_terminal)[i] && !metadata.is_last[i]) {
      return absl::InvalidArgumentError(
          absl::StrCat("\"is_terminal\" is set at position ", i, ", but \"is_last\" is not. Set ",
                       "both on the step that holds the episode's final observation."));
    }
  }
  if (!metadata.priorities) return absl::OkStatus();
  return priorities_ ? Priorities::Check(*metadata.priorities) : NoPrioritiesError();
}

absl::StatusOr<std::vector<int64_t>> TrajectoryBuffer::Environments(
    std::optional<std::vector<int64_t>> ids) const {
  if (!ids) {
    ids.emplace(lanes().count());
    std::iota(ids->begin(), ids->end(), 0);
  }
  for (int64_t id : *ids) {
    if (id < 0 || id >= lanes().count()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"env_ids\" has ", id, ", but the environments are [0, ", lanes().count(), ")."));
    }
  }
  return *std::move(ids);
}

absl::Status TrajectoryBuffer::EndEpisodes(std::optional<std::vector<int64_t>> env_ids) {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const auto envs, Environments(std::move(env_ids)));
  for (int64_t env : envs) episodes_.Cut(lanes(), env);
  return absl::OkStatus();
}

absl::Status TrajectoryBuffer::Update(absl::Span<const int64_t> ids,
                                      absl::Span<const double> priorities) {
  MutexLock lock(mutex_);
  if (!priorities_) return NoPrioritiesError();
  TDB_ASSIGN_OR_RETURN(const auto rows, priorities_->Update(lanes(), ids, priorities));
  masses_.Reweigh(lanes(), episodes_, *priorities_, rows);
  return absl::OkStatus();
}

int64_t TrajectoryBuffer::CountAnchors(const Reach& reach) const {
  MutexLock lock(mutex_);
  return Anchors{lanes(), episodes_, reach}.Count();
}

absl::StatusOr<std::vector<RingRow>> TrajectoryBuffer::Draw(
    const Reach& reach, const Drawn& drawn, absl::FunctionRef<std::string()> why_none) {
  TDB_RETURN_IF_ERROR(drawn.CheckBeta());
  TDB_RETURN_IF_ERROR(CheckNotEmpty());
  const auto refusal = [](absl::string_view why) {
    return absl::FailedPreconditionError(absl::StrCat("cannot sample, because ", why));
  };
  const Anchors anchors{lanes(), episodes_, reach};
  std::vector<RingRow> rows;
  if (priorities_) {
    const SumTree& masses = masses_.Of(anchors, *priorities_);
    if (masses.Total() == 0) {
      if (anchors.Count() == 0) return refusal(why_none());
      return refusal("all that can be drawn has priority 0. Add a small constant to priorities.");
    }
    rows = DrawByMass(lanes(), masses, DrawKey(), drawn);
  } else {
    rows.resize(drawn.ids.size());
    if (!anchors.DrawUniformly(DrawKey(), absl::MakeSpan(rows))) return refusal(why_none());
    for (size_t i = 0; i < rows.size(); ++i) drawn.ids[i] = lanes().IdOf(rows[i]);
    std::fill(drawn.weights.begin(), drawn.weights.end(), 1);
  }
  FinishDraw(rows.size());
  return rows;
}

absl::Status TrajectoryBuffer::SampleWindows(const WindowForm& form, OutputColumns columns,
                                             bool* mask, const Drawn& drawn) {
  const int64_t length = form.length;
  std::vector<int64_t> steps(drawn.ids.size() * length, Slots::kPadding);
  MutexLock lock(mutex_);
  const auto why_none = [length, held = lanes().longest()] {
    return absl::StrCat("no episode has ", length, " steps among the ", held,
                        " held. Add more steps, or ask for a shorter \"length\".");
  };
  const Reach reach = form.reach();
  TDB_ASSIGN_OR_RETURN(const auto anchors, Draw(reach, drawn, why_none));
  for (size_t i = 0; i < anchors.size(); ++i) {
    const RingRow anchor = anchors[i];
    const int64_t before =
        std::min<int64_t>(reach.behind, episodes_.PositionOf(lanes(), anchor).steps_before);
    const int64_t after = reach.least_ahead == reach.ahead
                              ? reach.ahead
                              : episodes_.StepsAfter(lanes(), anchor, reach.ahead);
    for (int64_t k = -before; k <= after; ++k) {
      steps[i * length + reach.behind + k] = lanes().SlotOf(anchor.Plus(k));
    }
  }
  slots().Gather(steps, columns);
  for (size_t i = 0; mask && i < steps.size(); ++i) mask[i] = steps[i] != Slots::kPadding;
  return absl::OkStatus();
}

absl::Status TrajectoryBuffer::SampleTransitions(const TransitionForm& form,
                                                 const Discounting& discounting,
                                                 const TransitionOutputs& outputs,
                                                 const Drawn& drawn) {
  if (!(discounting.discount >= 0 && discounting.discount <= 1)) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"discount\" is ", discounting.discount, ", but must be from 0 to 1."));
  }
  const auto why_none = [&] {
    return absl::StrCat("no step is held with its stack of frames and with ", form.n_step,
                        " more steps, or all to its episode's last. Add more steps.");
  };
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const auto rows, Draw(form.reach(), drawn, why_none));
  std::vector<RingRow> next(rows.size());
  const ColumnWidth& width = slots().columns()[discounting.column];
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t steps = episodes_.StepsAfter(lanes(), rows[i], form.n_step);
    for (size_t v = 0; v < width.count; ++v) {
      double sum = 0;
      for (int64_t k = steps - 1; k >= 0; --k) {
        const char* values = slots().Values(lanes().SlotOf(rows[i].Plus(k)), discounting.column);
        sum = discounting.read(values + v * width.value_bytes) + discounting.discount * sum;
      }
      SetReal(outputs.rewards, i * width.count + v, sum, outputs.as_doubles);
    }
    next[i] = rows[i].Plus(steps);
    const bool is_terminal = episodes_.PositionOf(lanes(), next[i]).is_terminal;
    SetReal(outputs.discounts, i, is_terminal ? 0 : std::pow(discounting.discount, steps),
            outputs.as_doubles);
  }
  GatherPairs(rows, next, form.stacks, outputs);
  return absl::OkStatus();
}

void TrajectoryBuffer::GatherPairs(absl::Span<const RingRow> steps,
                                   absl::Span<const RingRow> next_steps,
                                   absl::Span<const int64_t> stacks,
                                   const TransitionOutputs& outputs) const {
  std::vector<void*> step(outputs.step.begin(), outputs.step.end());
  std::vector<void*> next_step(outputs.next_step.begin(), outputs.next_step.end());
  for (size_t c = 0; c < stacks.size(); ++c) {
    if (stacks[c] == 0) continue;
    std::vector<int64_t> frames;
    frames.reserve(2 * steps.size() * stacks[c]);
    // A transition's two stacks come together, because they may share frames.
    for (size_t i = 0; i < steps.size(); ++i) {
      for (RingRow row : {steps[i], next_steps[i]}) {
        const int64_t before = episodes_.PositionOf(lanes(), row).steps_before;
        for (int64_t back = stacks[c] - 1; back >= 0; --back) {
          frames.push_back(lanes().SlotOf(row.Plus(-std::min(back, before))));
        }
      }
    }
    slots().GatherStacks(frames, stacks[c], c, {step[c], next_step[c]}, outputs.threads);
    step[c] = next_step[c] = nullptr;
  }
  Gather(steps, step);
  Gather(next_steps, next_step);
}

absl::Status TrajectoryBuffer::ReadEpisodes(Allocator<EpisodeOutputs> allocate) const {
  MutexLock lock(mutex_);
  TDB_ASSIGN_OR_RETURN(const EpisodeOutputs to, allocate(lanes().size()));
  std::vector<int64_t> all;
  for (int64_t env = 0; env < lanes().count(); ++env) {
    for (RingRow row{env, lanes()[env].oldest()}; lanes().Holds(row); ++row.number) {
      const Episodes::Position position = episodes_.PositionOf(lanes(), row);
      to.env_ids[all.size()] = env;
      to.is_first[all.size()] = position.steps_before == 0;
      to.is_last[all.size()] = position.is_last;
      to.is_terminal[all.size()] = position.is_terminal;
      all.push_back(lanes().SlotOf(row));
    }
  }
  slots().Gather(all, to.columns);
  return absl::OkStatus();
}

void TrajectoryBuffer::ClearMetadata() {
  episodes_ = Episodes(lanes());
  if (priorities_) priorities_->Clear();
  masses_ = AnchorMasses();
}

void TrajectoryBuffer::ExportMetadata(BufferState& state) const {
  state.ends = episodes_.Export(lanes());
  if (priorities_) priorities_->Export(lanes(), state);
}

bool TrajectoryBuffer::HasValidMetadata(const BufferState& state) const {
  return (state.priorities.empty() || Priorities::AreValidIn(state)) &&
         std::all_of(state.ends.begin(), state.ends.end(),
                     [](const EpisodeEnd& end) { return end.id >= 0; });
}

void TrajectoryBuffer::ImportMetadata(const BufferState& state) {
  episodes_.Import(lanes(), state.ends);
  if (priorities_) priorities_->Import(lanes(), state);
}

}  // namespace tf_databuf
