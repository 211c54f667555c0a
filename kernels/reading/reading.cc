#include "kernels/reading/reading.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::StatusOr<std::unique_ptr<RowReader>> OpenRows(const Reading& reading, Shelf::Check check) {
  TableOptions options{reading.gatherer.columns()};
  options.cache_bytes = std::max(options.cache_bytes, reading.plan->CacheBytes());
  return RowReader::Open(reading.source, std::move(options), check);
}

absl::Status AppendRows(const Reading& reading, const Gatherer& gatherer, RowReader& reader,
                        absl::Span<const int64_t> rows, tf::Allocator* allocator,
                        std::vector<tf::Tensor>* out) {
  TDB_RETURN_IF_ERROR(gatherer.Gather(reader, rows, allocator, out));
  if (rows.empty()) reading.empty_batch.Complete(out);
  return absl::OkStatus();
}

}  // namespace

tf::DataTypeVector Reading::dtypes() const {
  tf::DataTypeVector dtypes = gatherer.dtypes();
  if (with_seeds) dtypes.push_back(tf::DT_INT64);
  return dtypes;
}

absl::Status Reading::Gather(absl::Span<const int64_t> rows, tf::Allocator* allocator,
                             std::vector<tf::Tensor>* out) const {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<RowReader> reader,
                       OpenRows(*this, Shelf::Check::kSomeFiles));
  return AppendRows(*this, gatherer, *reader, rows, allocator, out);
}

absl::StatusOr<std::unique_ptr<Pass>> Pass::Start(const Reading& reading, int64_t epoch) {
  std::unique_ptr<Pass> pass(new Pass(reading));
  TDB_ASSIGN_OR_RETURN(pass->reader_, OpenRows(reading, reading.check));
  pass->epoch_ = reading.plan->Open(epoch, nullptr);
  return pass;
}

absl::StatusOr<bool> Pass::Next(tf::Allocator* allocator, int64_t* position,
                                std::vector<tf::Tensor>* out) {
  if (reading_.plan->StepsFrom(*position) == 0) return false;
  step_.Clear();
  TDB_RETURN_IF_ERROR(epoch_->Next(position, &step_));
  for (const RowRange& rows : step_.upcoming) reader_->Prefetch(rows);
  const auto append = [&](const Gatherer& gatherer) {
    return AppendRows(reading_, gatherer, *reader_, step_.rows, allocator, out);
  };
  TDB_RETURN_IF_ERROR(step_.padded_to.empty()
                          ? append(reading_.gatherer)
                          : append(reading_.gatherer.PaddedTo(step_.padded_to)));
  if (reading_.with_seeds) {
    const int64_t shape[] = {static_cast<int64_t>(step_.rows.size()), 2};
    TDB_ASSIGN_OR_RETURN(
        out->emplace_back(),
        AllocateTensor(allocator, tf::DT_INT64,
                       absl::MakeSpan(shape).subspan(reading_.is_batched ? 0 : 1)));
    std::copy(step_.seeds.begin(), step_.seeds.end(), static_cast<int64_t*>(out->back().data()));
  }
  return true;
}

}  // namespace tf_databuf
