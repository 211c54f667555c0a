#include "kernels/reading/planning.h"

#include <utility>

#include "kernels/core/buckets/plan.h"
#include "kernels/core/rows/row_reader.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"
#include "tensorflow/core/platform/logging.h"

namespace tf_databuf {

absl::StatusOr<ReadLengths> LengthsIn(std::shared_ptr<const RowSource> source,
                                      const std::vector<int>& columns) {
  const Schema& schema = source->schema;
  for (const int column : columns) {
    if (column < 0 || column >= schema.size() || !schema[column].shape ||
        schema[column].shape->empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(source->name, " has no column ", column, " with a length."));
    }
  }
  TableOptions options{columns};
  options.shapes_only = true;
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<RowReader> reader,
                       RowReader::Open(std::move(source), options));
  return [reader](int column, absl::Span<const int64_t> rows, int64_t* lengths) {
    return reader->Lengths(column, rows, lengths);
  };
}

absl::StatusOr<std::shared_ptr<const Plan>> PlanBuckets(
    const std::shared_ptr<const RowSource>& source, const BucketOptions& options, int64_t seed,
    const Batching& batching) {
  const auto make = [&]() -> absl::StatusOr<BucketBatches> {
    TDB_ASSIGN_OR_RETURN(const ReadLengths lengths, LengthsIn(source, options.columns));
    TDB_ASSIGN_OR_RETURN(BucketBatches batches,
                         BucketBatches::Create(source->rows(), lengths, options));
    if (batches.num_dropped() > 0) {
      LOG(WARNING) << source->name << ": bucketed() leaves out " << batches.num_dropped() << " of "
                   << source->rows() << " rows, which are too long.";
    }
    return batches;
  };
  const std::string description = DescribeBuckets("snapshot " + source->identity, options);
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<const BucketBatches> batches,
                       SharedResult<BucketBatches>(
                           absl::StrCat(description, options.drop_long, source->name), make));
  return InBuckets(std::move(batches), description, seed, batching);
}

}  // namespace tf_databuf
