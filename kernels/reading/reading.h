// The one way from a source and a plan to elements. It knows nothing of tf.data.

#ifndef KERNELS_READING_READING_H_
#define KERNELS_READING_READING_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/plans/plan.h"
#include "kernels/core/rows/lookahead.h"
#include "kernels/core/rows/row_reader.h"
#include "kernels/reading/empty_batch.h"
#include "kernels/reading/gather.h"
#include "kernels/reading/packer.h"

namespace tf_databuf {

// What a reader reads, in which order, and what it makes of that.
struct Reading {
  // A source of a mixture, or else the only one.
  struct Part {
    int64_t first_row = 0;
    int32_t label = 0;
  };

  // Of an element's components: the columns, and then seeds, indices and labels of sources.
  tensorflow::DataTypeVector dtypes() const;

  // Appends the tensors of any rows, whatever the plan.
  absl::Status Gather(absl::Span<const int64_t> rows, tensorflow::Allocator* allocator,
                      std::vector<tensorflow::Tensor>* out) const;

  std::shared_ptr<const RowSource> source;
  std::shared_ptr<const Plan> plan;
  Gatherer gatherer;
  std::optional<Packer> packer;  // If the plan packs rows.
  std::vector<int> measured;     // The columns whose lengths a pass reads for the plan.
  std::vector<Part> parts = {{}};
  EmptyBatch empty_batch;
  bool is_batched = true;
  bool with_seeds = false;
  bool with_indices = false;
  bool with_sources = false;
  OpenTables::Check check = OpenTables::Check::kEveryFile;  // At the start of each pass.
};

// One epoch of a reading, which must outlive it. Not thread-safe.
class Pass {
 public:
  static absl::StatusOr<std::unique_ptr<Pass>> Start(const Reading& reading, int64_t epoch);

  // Appends the element at `*position` and moves past it, also when it then fails. False at the
  // end of the epoch. Copes with any position that is not negative.
  absl::StatusOr<bool> Next(tensorflow::Allocator* allocator, int64_t* position,
                            std::vector<tensorflow::Tensor>* out);

  // Moves past that many elements, at least one and fewer than are left, and reads no value.
  absl::Status Skip(int64_t steps, int64_t* position);

 private:
  explicit Pass(const Reading& reading) : reading_(reading) {}

  absl::Status AppendColumns(tensorflow::Allocator* allocator,
                             std::vector<tensorflow::Tensor>* out);
  absl::Status AppendExtras(tensorflow::Allocator* allocator,
                            std::vector<tensorflow::Tensor>* out) const;
  void FillIndices(int64_t per_item, int64_t* out) const;
  const Reading::Part& PartOf(int64_t item) const;

  const Reading& reading_;
  std::unique_ptr<RowReader> rows_;
  std::unique_ptr<RowReader> documents_;  // Null unless rows are packed.
  std::optional<Lookahead> steps_;
  BatchRows step_;
  Packer::Leftovers leftovers_;
};

}  // namespace tf_databuf

#endif  // KERNELS_READING_READING_H_
