#include "kernels/core/buffer/state.h"

#include "absl/base/casts.h"
#include "kernels/core/format_version.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int64_t kBufferFormatVersion = 2;
constexpr size_t kFixedSize = 5;  // In both versions.

absl::StatusOr<BufferState> DecodeVersion1(absl::Span<const int64_t> header,
                                           absl::Span<const double> priorities_or_ends,
                                           const BufferState::Context& context) {
  const auto [rows, lanes, has_episodes] = context;
  const int64_t next_id = header[1], oldest_slot = header[2];
  if (header.size() != kFixedSize || next_id < rows || rows % lanes != 0 || next_id % lanes != 0 ||
      oldest_slot % lanes != 0 ||
      (has_episodes && static_cast<int64_t>(priorities_or_ends.size()) != rows)) {
    return MisfitStateError();
  }
  BufferState state;
  state.lanes.assign(lanes, {rows / lanes, next_id / lanes, oldest_slot / lanes});
  state.seed = header[3];
  state.draws = header[4];
  if (!has_episodes) state.priorities.assign(priorities_or_ends.begin(), priorities_or_ends.end());
  for (int64_t i = 0; has_episodes && i < rows; ++i) {
    if (priorities_or_ends[i] != 0)
      state.ends.push_back({next_id - rows + i, /*is_terminal=*/true});
  }
  return state;
}

}  // namespace

absl::Status MisfitStateError() {
  return absl::DataLossError("the checkpoint's state does not fit its rows.");
}

absl::StatusOr<BufferState> BufferState::Decode(absl::Span<const int64_t> header,
                                                absl::Span<const double> priorities,
                                                const Context& context) {
  if (header.empty()) return MisfitStateError();
  TDB_RETURN_IF_ERROR(CheckFormatVersion("the checkpoint", header[0], kBufferFormatVersion));
  if (header.size() < kFixedSize) return MisfitStateError();
  if (header[0] == 1) return DecodeVersion1(header, priorities, context);

  BufferState state;
  state.seed = header[1];
  state.draws = header[2];
  state.credit = absl::bit_cast<double>(header[3]);
  const uint64_t num_lanes = header[4];
  header.remove_prefix(kFixedSize);
  if (num_lanes > header.size() / 3) return MisfitStateError();
  for (uint64_t lane = 0; lane < num_lanes; ++lane, header.remove_prefix(3)) {
    state.lanes.push_back({header[0], header[1], header[2]});
  }
  for (int64_t end : header) state.ends.push_back({end >> 1, (end & 1) != 0});
  state.priorities.assign(priorities.begin(), priorities.end());
  return state;
}

std::vector<int64_t> BufferState::Header() const {
  std::vector<int64_t> header = {kBufferFormatVersion, static_cast<int64_t>(seed),
                                 static_cast<int64_t>(draws), absl::bit_cast<int64_t>(credit),
                                 static_cast<int64_t>(lanes.size())};
  for (const RingLane& lane : lanes) {
    header.insert(header.end(), {lane.size, lane.next, lane.oldest_place});
  }
  for (const EpisodeEnd& end : ends) header.push_back(2 * end.id + end.is_terminal);
  return header;
}

int64_t BufferState::rows() const {
  int64_t rows = 0;
  for (const RingLane& lane : lanes) rows += lane.size;
  return rows;
}

}  // namespace tf_databuf
