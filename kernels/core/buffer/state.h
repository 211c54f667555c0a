// What a checkpoint holds of a buffer besides its rows, and how.
//
// It is two vectors. The priorities, stored under the key "marks", are none, or the highest so far
// and then each row's, by index. The header has, in version 2:
//
//   version, seed, draws, the bits of the credit, the number of lanes,
//   size, next number and oldest place of each lane,
//   2 * id + is_terminal of each last step.
//
// In version 1 all lanes kept step, a trajectory buffer had each row's is_last under "marks", and
// the header had: version, next id, oldest slot, seed, draws.

#ifndef KERNELS_CORE_BUFFER_STATE_H_
#define KERNELS_CORE_BUFFER_STATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/buffer/lanes.h"

namespace tf_databuf {

struct EpisodeEnd {
  int64_t id;
  bool is_terminal;
};

struct BufferState {
  // What version 1 left to the buffer and to the records.
  struct Context {
    int64_t rows;
    int64_t num_lanes;
    bool has_episodes;
  };

  // Checks the form. Whether the values fit each other is for the buffer to say.
  static absl::StatusOr<BufferState> Decode(absl::Span<const int64_t> header,
                                            absl::Span<const double> priorities,
                                            const Context& context);
  std::vector<int64_t> Header() const;

  // The lanes can be restored.
  int64_t rows() const;

  std::vector<RingLane> lanes;
  uint64_t seed = 0;
  uint64_t draws = 0;
  double credit = 0;  // See RateLimit.
  // Also that of the row before a lane's oldest, which tells that an episode starts there.
  std::vector<EpisodeEnd> ends;
  std::vector<double> priorities;
};

// What a state is refused with whose values do not fit each other.
absl::Status MisfitStateError();

}  // namespace tf_databuf

#endif  // KERNELS_CORE_BUFFER_STATE_H_
