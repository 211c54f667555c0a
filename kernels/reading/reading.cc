#include "kernels/reading/reading.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status.h"
#include "kernels/reading/planning.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

absl::StatusOr<std::unique_ptr<RowReader>> OpenFor(const Reading& reading, std::vector<int> columns,
                                                   OpenTables::Check check) {
  TableOptions options{std::move(columns)};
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
  tf::DataTypeVector dtypes = packer ? packer->dtypes() : gatherer.dtypes();
  if (with_seeds) dtypes.push_back(tf::DT_INT64);
  if (with_indices) dtypes.push_back(tf::DT_INT64);
  if (with_sources) dtypes.push_back(tf::DT_INT32);
  return dtypes;
}

absl::Status Reading::Gather(absl::Span<const int64_t> rows, tf::Allocator* allocator,
                             std::vector<tf::Tensor>* out) const {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<RowReader> reader,
                       OpenFor(*this, gatherer.columns(), OpenTables::Check::kSomeFiles));
  if (!reader->InMemory(rows, /*samples=*/1)) reader->Fetch(rows, RowReader::When::kNow);
  return AppendRows(*this, gatherer, *reader, rows, allocator, out);
}

absl::StatusOr<std::unique_ptr<Pass>> Pass::Start(const Reading& reading, int64_t epoch) {
  std::unique_ptr<Pass> pass(new Pass(reading));
  TDB_ASSIGN_OR_RETURN(pass->rows_, OpenFor(reading, reading.gatherer.columns(), reading.check));
  if (reading.packer) {
    TDB_ASSIGN_OR_RETURN(pass->documents_,
                         OpenFor(reading, reading.packer->columns(), reading.check));
  }
  ReadLengths lengths;
  if (!reading.measured.empty()) {
    TDB_ASSIGN_OR_RETURN(lengths, LengthsIn(reading.source, reading.measured));
  }
  pass->steps_.emplace(*reading.plan, reading.plan->Open(epoch, std::move(lengths)), *pass->rows_,
                       pass->documents_.get());
  return pass;
}

absl::StatusOr<bool> Pass::Next(tf::Allocator* allocator, int64_t* position,
                                std::vector<tf::Tensor>* out) {
  if (reading_.plan->StepsFrom(*position) == 0) return false;
  TDB_RETURN_IF_ERROR(steps_->Next(position, &step_));
  TDB_RETURN_IF_ERROR(AppendColumns(allocator, out));
  TDB_RETURN_IF_ERROR(AppendExtras(allocator, out));
  return true;
}

absl::Status Pass::Skip(int64_t steps, int64_t* position) {
  int64_t last = reading_.plan->Advance(*position, steps - 1);
  TDB_RETURN_IF_ERROR(steps_->Skip(&last, &step_));
  *position = last;
  return absl::OkStatus();
}

absl::Status Pass::AppendColumns(tf::Allocator* allocator, std::vector<tf::Tensor>* out) {
  const auto gather = [&](const Gatherer& gatherer, std::vector<tf::Tensor>* tensors) {
    return AppendRows(reading_, gatherer, *rows_, step_.rows, allocator, tensors);
  };
  if (!step_.padded_to.empty()) return gather(reading_.gatherer.PaddedTo(step_.padded_to), out);
  if (!reading_.packer) return gather(reading_.gatherer, out);

  TDB_RETURN_IF_ERROR(reading_.packer->Pack(*documents_, step_, leftovers_, allocator, out));
  if (!step_.rows.empty()) {
    std::vector<tf::Tensor> whole;
    TDB_RETURN_IF_ERROR(gather(reading_.gatherer, &whole));
    TDB_RETURN_IF_ERROR(reading_.packer->Insert(step_, whole, absl::MakeSpan(*out)));
  }
  if (reading_.is_batched) return absl::OkStatus();
  if (step_.size() != 1)
    return absl::InvalidArgumentError("An unbatched reader takes one row at a time.");
  for (tf::Tensor& tensor : *out) tensor = tensor.SubSlice(0);
  return absl::OkStatus();
}

absl::Status Pass::AppendExtras(tf::Allocator* allocator, std::vector<tf::Tensor>* out) const {
  // With this many values for each item, or else one.
  const auto append = [&](tf::DataType dtype, int64_t per_item) -> absl::StatusOr<void*> {
    const int64_t shape[] = {step_.size(), per_item};
    const int first = reading_.is_batched ? 0 : 1, end = per_item == 0 ? 1 : 2;
    TDB_ASSIGN_OR_RETURN(
        out->emplace_back(),
        AllocateTensor(allocator, dtype, absl::MakeSpan(shape).subspan(first, end - first)));
    return out->back().data();
  };
  if (reading_.with_seeds) {
    TDB_ASSIGN_OR_RETURN(void* seeds, append(tf::DT_INT64, 2));
    std::copy(step_.seeds.begin(), step_.seeds.end(), static_cast<int64_t*>(seeds));
  }
  if (reading_.with_indices) {
    const int64_t tokens = reading_.packer ? reading_.packer->length() : 0;
    TDB_ASSIGN_OR_RETURN(void* indices, append(tf::DT_INT64, tokens));
    FillIndices(std::max<int64_t>(tokens, 1), static_cast<int64_t*>(indices));
  }
  if (reading_.with_sources) {
    TDB_ASSIGN_OR_RETURN(void* labels, append(tf::DT_INT32, 0));
    for (int64_t item = 0; item < step_.size(); ++item)
      static_cast<int32_t*>(labels)[item] = PartOf(item).label;
  }
  return absl::OkStatus();
}

void Pass::FillIndices(int64_t per_item, int64_t* out) const {
  if (step_.num_packed > 0) std::fill_n(out, step_.size() * per_item, -1);
  for (const Fragment& each : step_.fragments) {
    std::fill_n(out + each.item * per_item + each.place, each.count + each.has_eos,
                each.row - PartOf(each.item).first_row);
  }
  auto row = step_.rows.begin();
  ForEachWholeRow(step_, [&](int64_t item) {
    std::fill_n(out + item * per_item, per_item, *row++ - PartOf(item).first_row);
  });
}

const Reading::Part& Pass::PartOf(int64_t item) const {
  return reading_.parts[step_.sources.empty() ? 0 : step_.sources[item]];
}

}  // namespace tf_databuf
