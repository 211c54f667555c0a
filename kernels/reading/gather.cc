#include "kernels/reading/gather.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "kernels/core/errors.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/cells.h"
#include "kernels/snapshot/environment.h"
#include "kernels/tensor_elements.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/framework/variant.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Form = OutputColumn::Form;

constexpr int64_t kMaxTensorElements = int64_t{1} << 40;

// Writes the elements of row `i` to `target`, from its element `offset` on.
using RowCopier = absl::FunctionRef<absl::Status(int64_t i, tf::Tensor& target, int64_t offset)>;

void Fill(const std::optional<tf::Tensor>& value, tf::Tensor& target, int64_t start,
          int64_t count) {
  if (count == 0) return;
  if (!value) {
    // Strings and variants start out empty.
    const int width = tf::DataTypeSize(target.dtype());
    std::memset(ElementsOf<char>(target) + start * width, 0, count * width);
    return;
  }
  CopyElements(*value, 0, target, start, 1);
  for (int64_t done = 1; done < count; done *= 2) {
    CopyElements(target, start, target, start + done, std::min(done, count - done));
  }
}

absl::Status CopyStored(const SelectedColumn& cells, int width, int64_t i, tf::Tensor& target,
                        int64_t offset) {
  if (width > 0) return cells.Copy(i, ElementsOf<char>(target) + offset * width);
  absl::Status decoded;
  TDB_RETURN_IF_ERROR(cells.VisitStrings(i, [&](int64_t number, absl::string_view bytes) {
    if (target.dtype() == tf::DT_STRING) {
      ElementsOf<tf::tstring>(target)[offset + number].assign(bytes.data(), bytes.size());
    } else {
      decoded.Update(DecodeVariant(bytes, ElementsOf<tf::Variant>(target) + offset + number));
    }
  }));
  return decoded;
}

absl::Status CopyFixed(const Selection& selection, int column, tf::Tensor& target,
                       Executor& executor) {
  if (target.dtype() != tf::DT_STRING) {
    return selection.CopyFixed(column, ElementsOf<char>(target), executor);
  }
  const auto assign = [strings = ElementsOf<tf::tstring>(target)](int64_t number,
                                                                  absl::string_view bytes) {
    strings[number].resize_uninitialized(bytes.size());
    CopyBytes(strings[number].mdata(), bytes.data(), bytes.size());
  };
  return selection.VisitFixed(column, assign, executor);
}

int64_t SizeOf(absl::Span<const int64_t> shape) { return CountElements(shape, kMaxTensorElements); }

// malloc() returns large batches to the system, and then faulting in the next one page by page
// costs more than filling it.
void AskForHugePages(const tf::Tensor& tensor) {
  constexpr int64_t kLeastBytes = 4 << 20;
  const int64_t bytes = tensor.NumElements() * tf::DataTypeSize(tensor.dtype());
  if (bytes < kLeastBytes) return;
  const size_t past_page = reinterpret_cast<uintptr_t>(tensor.data()) % getpagesize();
  madvise(ElementsOf<char>(tensor) - past_page, past_page + bytes, MADV_HUGEPAGE);
}

}  // namespace

absl::StatusOr<tf::Tensor> AllocateTensor(tf::Allocator* allocator, tf::DataType dtype,
                                          absl::Span<const int64_t> shape) {
  if (shape.size() <= kMaxRank + 1 && SizeOf(shape) >= 0) {
    tf::Tensor tensor(allocator, dtype, tf::TensorShape(shape));
    if (tensor.IsInitialized()) {
      AskForHugePages(tensor);
      return tensor;
    }
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "There is no memory for a batch of ", tf::DataTypeString(dtype), FormatShape(shape), "."));
}

std::vector<OutputColumn> OutputsOf(absl::Span<const int> columns, absl::Span<const int> flat,
                                    bool is_batched) {
  const std::set<int> flat_set(flat.begin(), flat.end());
  std::vector<OutputColumn> outputs;
  for (const int column : columns) {
    const Form batched = flat_set.count(column) > 0 ? Form::kFlat : Form::kPadded;
    outputs.push_back({column, is_batched ? batched : Form::kSingle});
  }
  return outputs;
}

// Lays the rows of one column into its output, wherever they come from.
class Gatherer::Assembly {
 public:
  Assembly(const Output& output, const RowShapes& shapes, RowCopier copy, tf::Allocator* allocator,
           Executor& executor)
      : output_(output), shapes_(shapes), copy_(copy), allocator_(allocator), executor_(executor) {}

  absl::Status AppendTo(std::vector<tf::Tensor>* out) const {
    TDB_ASSIGN_OR_RETURN(std::vector<int64_t> shape, SlotShape());
    if (output_.form == Form::kFlat) return AppendFlat(shape.size(), out);
    const std::vector<int64_t> slot = shape;
    if (output_.form != Form::kSingle) shape.insert(shape.begin(), shapes_.size());
    TDB_ASSIGN_OR_RETURN(tf::Tensor batch, AllocateTensor(allocator_, output_.dtype, shape));
    const int64_t slot_size = SizeOf(slot);
    TDB_RETURN_IF_ERROR(
        ForEachRow(batch, [&](int64_t i) { return FillSlot(i, slot, slot_size, batch); }));
    out->push_back(std::move(batch));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::vector<int64_t>> SlotShape() const {
    std::vector<int64_t> slot = output_.declared.shape.value_or(std::vector<int64_t>());
    if (shapes_.size() > 0) slot.assign(shapes_[0].begin(), shapes_[0].end());
    const std::vector<int64_t> wanted =
        output_.padded_shape.value_or(std::vector<int64_t>(slot.size(), -1));
    slot.resize(wanted.size());
    for (size_t d = 0; d < slot.size(); ++d) {
      slot[d] = wanted[d] >= 0 ? wanted[d] : std::max<int64_t>(slot[d], 0);
    }

    for (int64_t i = 0; i < shapes_.size(); ++i) {
      const absl::Span<const int64_t> row = shapes_[i];
      if (row.size() != slot.size() || (output_.form == Form::kStacked && row != slot)) {
        return WithMeaning(
            Meaning::kUnfitRows,
            absl::InvalidArgumentError(absl::StrCat(
                "Cannot batch column \"", output_.declared.name, "\": a row of shape ",
                FormatShape(row), " does not go with ", FormatShape(slot), ".",
                row.size() == slot.size() ? " Use padded_batch or ragged_batch." : "")));
      }
      for (size_t d = 0; d < slot.size(); ++d) {
        // DataLoss is what tf.data's padded_batch raises.
        if (wanted[d] >= 0 && row[d] > wanted[d]) {
          return WithMeaning(
              Meaning::kUnfitRows,
              absl::DataLossError(absl::StrCat("Cannot pad column \"", output_.declared.name,
                                               "\": a row of shape ", FormatShape(row),
                                               " is larger than ", FormatShape(wanted), ".")));
        }
        slot[d] = std::max(slot[d], row[d]);
      }
    }
    return slot;
  }

  absl::Status FillSlot(int64_t i, absl::Span<const int64_t> slot, int64_t slot_size,
                        tf::Tensor& batch) const {
    const int64_t start = i * slot_size, size = SizeOf(shapes_[i]);
    if (FillsPrefix(shapes_[i], slot)) {
      Fill(output_.padding, batch, start + size, slot_size - size);
      return copy_(i, batch, start);
    }
    TDB_ASSIGN_OR_RETURN(tf::Tensor row, AllocateTensor(allocator_, output_.dtype, shapes_[i]));
    TDB_RETURN_IF_ERROR(copy_(i, row, 0));
    Fill(output_.padding, batch, start, slot_size);
    ForEachRun(shapes_[i], slot, [&](int64_t from, int64_t to, int64_t count) {
      CopyElements(row, from, batch, start + to, count);
    });
    return absl::OkStatus();
  }

  absl::Status AppendFlat(int64_t rank, std::vector<tf::Tensor>* out) const {
    TDB_ASSIGN_OR_RETURN(tf::Tensor dims,
                         AllocateTensor(allocator_, tf::DT_INT64, {shapes_.size(), rank}));
    std::vector<int64_t> starts = {0};
    for (int64_t i = 0; i < shapes_.size(); ++i) {
      std::copy_n(shapes_[i].begin(), rank, ElementsOf<int64_t>(dims) + i * rank);
      starts.push_back(std::min(starts.back() + SizeOf(shapes_[i]), kMaxTensorElements + 1));
    }
    TDB_ASSIGN_OR_RETURN(tf::Tensor values,
                         AllocateTensor(allocator_, output_.dtype, {starts.back()}));
    TDB_RETURN_IF_ERROR(ForEachRow(values, [&](int64_t i) { return copy_(i, values, starts[i]); }));
    out->insert(out->end(), {std::move(values), std::move(dims)});
    return absl::OkStatus();
  }

  absl::Status ForEachRow(const tf::Tensor& target,
                          absl::FunctionRef<absl::Status(int64_t)> work) const {
    const int64_t width =
        output_.declared.holds_strings() ? kTypicalStringBytes : output_.declared.width;
    return CopyInParallel(executor_, shapes_.size(), target.NumElements() * width,
                          [work](int64_t begin, int64_t end) {
                            for (int64_t i = begin; i < end; ++i) TDB_RETURN_IF_ERROR(work(i));
                            return absl::OkStatus();
                          });
  }

  const Output& output_;
  const RowShapes& shapes_;
  const RowCopier copy_;
  tf::Allocator* const allocator_;
  Executor& executor_;
};

absl::StatusOr<Gatherer> Gatherer::Create(const Schema& schema, std::vector<OutputColumn> outputs) {
  Gatherer gatherer;
  gatherer.num_columns_ = schema.size();
  for (OutputColumn& output : outputs) {
    if (output.column < 0 || output.column >= schema.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat("The snapshot has no column ", output.column, "."));
    }
    const Column& declared = schema[output.column];
    TDB_ASSIGN_OR_RETURN(const tf::DataType dtype, DataTypeOf(declared));
    if (output.padding && (output.padding->dims() != 0 || output.padding->dtype() != dtype)) {
      return absl::InvalidArgumentError(absl::StrCat("The padding value of column \"",
                                                     declared.name, "\" must be a scalar ",
                                                     declared.dtype, "."));
    }
    const bool fixed = schema.row_elements(output.column) >= 0 && dtype != tf::DT_VARIANT &&
                       output.form != Form::kFlat &&
                       (!output.padded_shape || output.padded_shape == declared.shape);
    gatherer.outputs_.push_back({std::move(output), declared, dtype, fixed});
  }
  return gatherer;
}

tf::DataTypeVector Gatherer::dtypes() const {
  tf::DataTypeVector dtypes;
  for (const Output& output : outputs_) {
    dtypes.push_back(output.dtype);
    if (output.form == Form::kFlat) dtypes.push_back(tf::DT_INT64);
  }
  return dtypes;
}

std::vector<int> Gatherer::columns() const {
  std::vector<int> columns;
  for (const Output& output : outputs_) columns.push_back(output.column);
  return columns;
}

Gatherer Gatherer::PaddedTo(absl::Span<const std::pair<int, int64_t>> lengths) const {
  Gatherer padded = *this;
  for (Output& output : padded.outputs_) {
    for (const auto& [column, length] : lengths) {
      if (output.column != column || output.declared.shape->front() >= 0) continue;
      output.padded_shape = output.declared.shape;
      output.padded_shape->front() = length;
    }
  }
  return padded;
}

absl::Status Gatherer::Gather(RowReader& reader, absl::Span<const int64_t> rows,
                              tf::Allocator* allocator, std::vector<tf::Tensor>* out) const {
  TDB_ASSIGN_OR_RETURN(const Selection selection, reader.Select(rows));
  Executor& executor = reader.executor();
  out->reserve(out->size() + outputs_.size() + 1);
  absl::InlinedVector<int64_t, 8> shape;
  absl::InlinedVector<std::pair<int, size_t>, 16> fixed;  // Columns, and their places in `out`.
  int64_t runs = 0;
  for (const Output& output : outputs_) {
    if (output.form == Form::kSingle && rows.size() != 1) {
      return absl::InvalidArgumentError("An unbatched reader takes one row at a time.");
    }
    if (output.fixed) {
      shape.assign(output.form == Form::kSingle ? 0 : 1, rows.size());
      shape.insert(shape.end(), output.declared.shape->begin(), output.declared.shape->end());
      TDB_ASSIGN_OR_RETURN(out->emplace_back(), AllocateTensor(allocator, output.dtype, shape));
      fixed.emplace_back(output.column, out->size() - 1);
      runs += selection.num_runs(output.column);
      continue;
    }
    TDB_ASSIGN_OR_RETURN(const SelectedColumn cells, selection.Open(output.column));
    const auto copy = [&](int64_t i, tf::Tensor& target, int64_t offset) {
      return CopyStored(cells, output.declared.width, i, target, offset);
    };
    TDB_RETURN_IF_ERROR(Assembly(output, cells.shapes(), copy, allocator, executor).AppendTo(out));
  }
  // A cell that misses the cache takes as long as copying this much.
  constexpr int64_t kCellBytes = 64;
  const auto copy_columns = [&](int64_t begin, int64_t end) {
    for (const auto& [column, place] : absl::MakeSpan(fixed).subspan(begin, end - begin)) {
      TDB_RETURN_IF_ERROR(CopyFixed(selection, column, (*out)[place], executor));
    }
    return absl::OkStatus();
  };
  TDB_RETURN_IF_ERROR(CopyInParallel(executor, fixed.size(), runs * kCellBytes, copy_columns));
  return selection.CheckFiles();
}

absl::Status Gatherer::Stack(const std::vector<std::vector<tf::Tensor>>& rows,
                             tf::Allocator* allocator, std::vector<tf::Tensor>* out) const {
  for (const Output& output : outputs_) {
    RowShapes shapes;
    for (const std::vector<tf::Tensor>& row : rows) {
      if (static_cast<int>(row.size()) != num_columns_ ||
          row[output.column].dtype() != output.dtype) {
        return absl::InvalidArgumentError("A row does not have the snapshot's dtypes.");
      }
      shapes.Add(row[output.column].shape().dim_sizes());
    }
    const auto copy = [&](int64_t i, tf::Tensor& target, int64_t offset) {
      const tf::Tensor& source = rows[i][output.column];
      CopyElements(source, 0, target, offset, source.NumElements());
      return absl::OkStatus();
    };
    TDB_RETURN_IF_ERROR(Assembly(output, shapes, copy, allocator, SharedExecutor()).AppendTo(out));
  }
  return absl::OkStatus();
}

}  // namespace tf_databuf
