// Plans steps before their turn while the disk is cold, so that their pages are fetched in time.

#ifndef KERNELS_CORE_ROWS_LOOKAHEAD_H_
#define KERNELS_CORE_ROWS_LOOKAHEAD_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/plans/plan.h"
#include "kernels/core/rows/row_reader.h"

namespace tf_databuf {

// Gives the steps of an epoch as its plan does. Ranges that a plan names are loaded as whole
// blocks. Of any other plan it looks at a few rows now and then, and does no more while those are
// in memory. Not thread-safe.
class Lookahead {
 public:
  // `documents` reads the fragments, and is null if there are none. These three must outlive it.
  Lookahead(const Plan& plan, std::unique_ptr<Plan::Epoch> epoch, RowReader& rows,
            RowReader* documents);

  // As Plan::Epoch::Next(), but `step` need not be empty.
  absl::Status Next(int64_t* position, BatchRows* step);

  // The same for a step that will not be read.
  absl::Status Skip(int64_t* position, BatchRows* step);

 private:
  using Clock = std::chrono::steady_clock;

  struct Planned {
    int64_t next;
    BatchRows step;
  };
  // The rows of some steps, for each reader.
  struct Wanted {
    void Add(const BatchRows& step);
    int64_t size() const { return rows.size() + documents.size(); }

    std::vector<int64_t> rows;
    std::vector<int64_t> documents;
  };

  void Watch(const BatchRows& step);
  void PlanAhead(int64_t position);
  bool InMemory(const Wanted& wanted, int samples);

  const Plan& plan_;
  const std::unique_ptr<Plan::Epoch> epoch_;
  RowReader& rows_;
  RowReader* const documents_;
  const int64_t max_rows_;  // How far ahead to be.

  bool loads_ranges_ = false;
  Clock::time_point next_look_;
  int patience_ =
      0;  // How many more groups of rows in memory show the disk to be warm; 0 if it is.
  int64_t expected_ = -1;     // The position after the last step.
  int64_t rows_in_turn_ = 0;  // Since the position last jumped.
  std::deque<Planned> planned_;
  int64_t planned_rows_ = 0;
};

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_LOOKAHEAD_H_
