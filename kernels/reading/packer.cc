#include "kernels/reading/packer.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/core/status.h"
#include "kernels/reading/gather.h"
#include "kernels/snapshot/cells.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

// The elements in one token of a column, or -1 if it cannot be packed.
int64_t TokenSize(const Column& column) {
  if (column.holds_strings() || !column.shape || column.shape->empty()) return -1;
  return CountElements(absl::MakeConstSpan(*column.shape).subspan(1), kMaxValueBytes);
}

int64_t EndOf(const Fragment& fragment) {
  return fragment.place + fragment.count + fragment.has_eos;
}

void ZeroPadding(const BatchRows& step, int64_t length, int64_t token_bytes, char* out) {
  int64_t done = 0;
  for (const Fragment& fragment : step.fragments) {
    const int64_t start = fragment.item * length + fragment.place;
    if (start > done) std::memset(out + done * token_bytes, 0, (start - done) * token_bytes);
    done = fragment.item * length + EndOf(fragment);
  }
  std::memset(out + done * token_bytes, 0, (step.size() * length - done) * token_bytes);
}

void Number(const BatchRows& step, int64_t length, int output, int32_t* out) {
  int32_t segment = 0;
  for (const Fragment& fragment : step.fragments) {
    segment = fragment.place == 0 ? 1 : segment + 1;
    int32_t* const row = out + fragment.item * length;
    int32_t *const first = row + fragment.place, *const end = row + EndOf(fragment);
    output == Packer::kSegmentIds ? std::fill(first, end, segment) : std::iota(first, end, 0);
  }
}

}  // namespace

absl::StatusOr<Packer> Packer::Create(const Schema& schema, std::vector<int> outputs,
                                      int64_t length, Endings endings) {
  Packer packer;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int column = outputs[i];
    if (column == kSegmentIds || column == kPositions) {
      packer.dtypes_.push_back(tf::DT_INT32);
      continue;
    }
    const auto fits = [&](const std::vector<std::string>& ending) {
      return ending.size() == outputs.size() &&
             (ending[i].empty() || static_cast<int>(ending[i].size()) == schema[column].width);
    };
    if (column < 0 || column >= schema.size() || TokenSize(schema[column]) < 0 ||
        !std::all_of(endings.begin(), endings.end(), fits)) {
      return absl::InvalidArgumentError(absl::StrCat("Column ", column, " cannot be packed."));
    }
    TDB_ASSIGN_OR_RETURN(packer.dtypes_.emplace_back(), DataTypeOf(schema[column]));
  }
  packer.outputs_ = std::move(outputs);
  packer.length_ = length;
  packer.endings_ = std::move(endings);
  return packer;
}

std::vector<int> Packer::columns() const {
  std::vector<int> columns;
  std::copy_if(outputs_.begin(), outputs_.end(), std::back_inserter(columns),
               [](int column) { return column >= 0; });
  return columns;
}

absl::Status Packer::Pack(RowReader& reader, const BatchRows& step, Leftovers& leftovers,
                          tf::Allocator* allocator, std::vector<tf::Tensor>* out) const {
  std::vector<int64_t> rows(step.fragments.size());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = step.fragments[i].row;
  TDB_ASSIGN_OR_RETURN(const Selection documents, reader.Select(rows));
  Leftovers earlier = std::exchange(leftovers, {}), now;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const int column = outputs_[i];
    std::vector<int64_t> shape =
        column < 0 ? std::vector<int64_t>(1) : *documents.schema()[column].shape;
    shape[0] = length_;
    shape.insert(shape.begin(), step.size());
    TDB_ASSIGN_OR_RETURN(const tf::Tensor tensor, AllocateTensor(allocator, dtypes_[i], shape));
    out->push_back(tensor);
    if (tensor.NumElements() == 0) continue;
    char* const data = static_cast<char*>(tensor.data());
    ZeroPadding(step, length_, tensor.TotalBytes() / (step.size() * length_), data);
    if (column < 0) {
      Number(step, length_, column, reinterpret_cast<int32_t*>(data));
    } else {
      TDB_RETURN_IF_ERROR(CopyTokens(documents, step, i, earlier, now, data));
    }
  }
  TDB_RETURN_IF_ERROR(documents.CheckFiles());
  leftovers = std::move(now);
  return absl::OkStatus();
}

absl::Status Packer::CopyTokens(const Selection& documents, const BatchRows& step, size_t output,
                                Leftovers& earlier, Leftovers& leftovers, char* out) const {
  const int column = outputs_[output];
  const Column& declared = documents.schema()[column];
  const int64_t size = TokenSize(declared), token_bytes = size * declared.width;
  TDB_ASSIGN_OR_RETURN(const SelectedColumn cells, documents.Open(column));
  for (size_t i = 0; i < step.fragments.size(); ++i) {
    const Fragment& fragment = step.fragments[i];
    if (cells.shapes()[i][0] != fragment.length) {
      return absl::InvalidArgumentError(
          absl::StrCat("Column \"", declared.name, "\" is not as long as the plan says."));
    }
    const auto whole = [&]() -> std::string& {
      leftovers.insert(earlier.extract({column, fragment.row}));
      return leftovers[{column, fragment.row}];
    };
    char* const start = out + (fragment.item * length_ + fragment.place) * token_bytes;
    TDB_RETURN_IF_ERROR(
        cells.CopyPart(i, fragment.first * size, fragment.count * size, whole, start));
    if (!fragment.has_eos) continue;
    char* const eos = start + fragment.count * token_bytes;
    const std::string& ending =
        endings_[step.sources.empty() ? 0 : step.sources[fragment.item]][output];
    if (!ending.empty()) {
      for (int64_t e = 0; e < size; ++e) ending.copy(eos + e * declared.width, declared.width);
    } else if (fragment.length == 0) {
      std::memset(eos, 0, token_bytes);
    } else {
      TDB_RETURN_IF_ERROR(cells.CopyPart(i, (fragment.length - 1) * size, size, whole, eos));
    }
  }
  return absl::OkStatus();
}

absl::Status Packer::Insert(const BatchRows& step, absl::Span<const tf::Tensor> rows,
                            absl::Span<tf::Tensor> packed) const {
  for (size_t i = 0; i < packed.size(); ++i) {
    const size_t bytes = packed[i].TotalBytes() / step.size();
    if (rows[i].TotalBytes() != bytes * step.rows.size()) {
      return absl::InvalidArgumentError("Whole rows and packed rows differ in their shapes.");
    }
    const char* next = static_cast<const char*>(rows[i].data());
    ForEachWholeRow(step, [&](int64_t item) {
      std::copy_n(std::exchange(next, next + bytes), bytes,
                  static_cast<char*>(packed[i].data()) + item * bytes);
    });
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
