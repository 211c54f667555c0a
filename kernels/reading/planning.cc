#include "kernels/reading/planning.h"

#include <utility>

#include "kernels/core/buckets/plan.h"
#include "kernels/core/rows/row_reader.h"
#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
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
    const std::shared_ptr<const RowSource>& source, const Ordering& ordering,
    const BucketOptions& options, const Batching& batching) {
  TDB_ASSIGN_OR_RETURN(const ReadLengths lengths, LengthsIn(source, options.columns));
  const auto measure = [&]() -> absl::StatusOr<BucketSizes> {
    TDB_ASSIGN_OR_RETURN(BucketSizes sizes,
                         BucketSizes::Measure(ordering, options, lengths, SharedExecutor()));
    if (sizes.num_dropped > 0) {
      LOG(WARNING) << source->name << ": bucketed() leaves out " << sizes.num_dropped << " of "
                   << source->rows() << " rows, which are too long.";
    }
    return sizes;
  };
  const std::string name =
      absl::StrCat(DescribeBuckets(ordering, options), options.drop_long, source->name);
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<const BucketSizes> sizes,
                       SharedResult<BucketSizes>(name, measure));
  return InBuckets(ordering, options, std::move(sizes), batching);
}

absl::StatusOr<std::shared_ptr<const Order>> PlanPacking(
    const std::shared_ptr<const RowSource>& source, int64_t first_row, const Ordering& ordering,
    const PackOptions& options) {
  const auto measure = [&]() -> absl::StatusOr<PackSizes> {
    std::vector<int> columns = {options.column};
    for (const auto& other : options.alongside) columns.push_back(other.first);
    TDB_ASSIGN_OR_RETURN(const ReadLengths lengths, LengthsIn(source, columns));
    TDB_ASSIGN_OR_RETURN(
        PackSizes sizes,
        PackSizes::Measure(ordering, options, From(first_row, lengths), SharedExecutor()));
    if (sizes.num_too_long > 0) {
      LOG(WARNING) << "pack() "
                   << (options.too_long == PackOptions::TooLong::kSkip ? "skips " : "truncates ")
                   << sizes.num_too_long << " of " << ordering.rows
                   << " documents, which are too long.";
    }
    return sizes;
  };
  const std::string name =
      absl::StrCat(DescribePacking(ordering, options), " ", ordering.rows, " ", ordering.bytes);
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<const PackSizes> sizes,
                       SharedResult<PackSizes>(name, measure));
  return PackedOrder(ordering, options, std::move(sizes));
}

}  // namespace tf_databuf
