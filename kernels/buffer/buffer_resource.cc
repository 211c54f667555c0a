#include "kernels/buffer/buffer_resource.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;

// Both keep every product of sizes far from overflow.
constexpr int64_t kMaxCapacity = int64_t{1} << 48;
constexpr int64_t kMaxValuesPerRow = int64_t{1} << 32;

std::unique_ptr<Buffer> MakeBuffer(const BufferOptions& options) {
  std::vector<ColumnWidth> widths;
  for (size_t c = 0; c < options.dtypes.size(); ++c) {
    const bool is_string = options.dtypes[c] == tf::DT_STRING;
    const size_t values = options.shapes[c].num_elements();
    widths.push_back(
        {is_string ? values : values * tf::DataTypeSize(options.dtypes[c]), is_string});
  }
  Ring ring(std::move(widths), options.capacity);
  if (options.kind == "PrioritizedBuffer") {
    return std::make_unique<PrioritizedBuffer>(std::move(ring), options.seed, options.alpha);
  }
  if (options.kind == "TrajectoryBuffer") {
    return std::make_unique<TrajectoryBuffer>(std::move(ring), options.seed, options.num_envs);
  }
  return std::make_unique<Buffer>(std::move(ring), options.seed);
}

}  // namespace

std::string ShapeText(const tf::TensorShape& shape) {
  return absl::StrCat("(", absl::StrJoin(shape.dim_sizes(), ", "), shape.dims() == 1 ? ",)" : ")");
}

absl::Status BufferOptions::ReadSpec(tf::OpKernelConstruction* ctx) {
  TDB_RETURN_IF_ERROR(ctx->GetAttr("kind", &kind));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("names", &names));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("dtypes", &dtypes));
  return ctx->GetAttr("shapes", &shapes);
}

absl::Status BufferOptions::Check() const {
  const auto invalid = [&](const auto&... parts) {
    return absl::InvalidArgumentError(absl::StrCat(kind, ": ", parts...));
  };
  if (names.size() != dtypes.size() || names.size() != shapes.size()) {
    return invalid("every field needs one name, one dtype and one shape.");
  }
  int64_t values = 0;
  for (size_t c = 0; c < names.size(); ++c) {
    const tf::DataType dtype = dtypes[c];
    if (dtype != tf::DT_STRING && tf::DataTypeSize(dtype) == 0) {
      return invalid("\"", names[c], "\" has dtype ", tf::DataTypeString(dtype),
                     ", but a buffer holds only numbers, bools and strings.");
    }
    if (shapes[c].num_elements() > kMaxValuesPerRow - values) {
      return invalid("\"", names[c], "\" takes a row past 2^32 values.");
    }
    values += shapes[c].num_elements();
  }
  if (values == 0) return invalid("data_spec describes rows without any value.");
  if (capacity < 1 || capacity > kMaxCapacity || num_envs < 1 || capacity % num_envs != 0) {
    return invalid("the capacity is ", capacity,
                   " rows, but must be positive, at most 2^48 and a multiple of num_envs.");
  }
  if (!(alpha >= 0 && alpha <= PrioritizedBuffer::kMaxAlpha)) {
    return invalid("alpha is ", alpha, ", but must be from 0 to ", PrioritizedBuffer::kMaxAlpha,
                   ".");
  }
  return absl::OkStatus();
}

BufferResource::BufferResource(BufferOptions options)
    : options_(std::move(options)), buffer_(MakeBuffer(options_)) {}

std::string BufferResource::DebugString() const {
  std::string text = absl::StrCat(options_.kind, " of {");
  for (size_t c = 0; c < options_.names.size(); ++c) {
    absl::StrAppend(&text, c > 0 ? ", \"" : "\"", options_.names[c],
                    "\": ", tf::DataTypeString(options_.dtypes[c]), " ",
                    ShapeText(options_.shapes[c]));
  }
  absl::StrAppend(&text, "}");
  if (options_.num_envs > 1) absl::StrAppend(&text, " for ", options_.num_envs, " environments");
  return text;
}

absl::StatusOr<BufferResource::Batch> BufferResource::InputBatch(tf::OpKernelContext* ctx,
                                                                 int first) const {
  const int fields = options_.names.size();
  if (fields > 1 && ctx->num_inputs() - first == 1) return Unpack(ctx->input(first));
  if (ctx->num_inputs() - first != fields) {
    return absl::InvalidArgumentError(absl::StrCat("the batch has ", ctx->num_inputs() - first,
                                                   " fields, but data_spec has ", fields, "."));
  }
  Batch batch{std::vector<const void*>(fields), 0};
  for (int c = 0; c < fields; ++c) {
    const auto invalid = [&](const auto&... parts) {
      return absl::InvalidArgumentError(absl::StrCat("\"", options_.names[c], "\" has ", parts...));
    };
    const tf::Tensor& column = ctx->input(first + c);
    const tf::TensorShape& row = options_.shapes[c];
    if (column.dtype() != options_.dtypes[c]) {
      return invalid("dtype ", tf::DataTypeString(column.dtype()), ", but data_spec expects ",
                     tf::DataTypeString(options_.dtypes[c]), ".");
    }
    if (column.dims() != row.dims() + 1 || !tf::TensorShapeUtils::EndsWith(column.shape(), row)) {
      return invalid("shape ", ShapeText(column.shape()),
                     ", but data_spec expects a batch of rows of shape ", ShapeText(row), ".");
    }
    if (c > 0 && column.dim_size(0) != batch.rows) {
      return invalid(column.dim_size(0), " rows, but \"", options_.names[0], "\" has ", batch.rows,
                     ".");
    }
    batch.rows = column.dim_size(0);
    batch.columns[c] = column.data();
  }
  return batch;
}

absl::StatusOr<BufferResource::Batch> BufferResource::Unpack(const tf::Tensor& packed) const {
  if (packed.dtype() != tf::DT_UINT8 || packed.dims() != 1 || buffer_->strings_per_row() > 0 ||
      packed.NumElements() % buffer_->record_bytes() != 0) {
    return absl::InvalidArgumentError("the batch is one tensor, but not the bytes of whole rows.");
  }
  Batch batch{{}, packed.NumElements() / buffer_->record_bytes()};
  const char* column = static_cast<const char*>(packed.data());
  for (size_t c = 0; c < options_.dtypes.size(); ++c) {
    batch.columns.push_back(column);
    column += batch.rows * options_.shapes[c].num_elements() * tf::DataTypeSize(options_.dtypes[c]);
  }
  return batch;
}

absl::StatusOr<std::vector<void*>> BufferResource::AllocateColumns(
    tf::OpKernelContext* ctx, const tf::TensorShape& rows) const {
  std::vector<void*> columns(options_.shapes.size());
  for (size_t c = 0; c < columns.size(); ++c) {
    tf::TensorShape shape = rows;
    TDB_RETURN_IF_ERROR(shape.AppendShapeWithStatus(options_.shapes[c]));
    if (shape.num_elements() > kMaxCapacity) {  // Or its size in bytes could overflow.
      return absl::ResourceExhaustedError(absl::StrCat("no memory for shape ", ShapeText(shape)));
    }
    tf::Tensor* column = nullptr;
    TDB_RETURN_IF_ERROR(ctx->allocate_output(c, shape, &column));
    columns[c] = column->data();
  }
  return columns;
}

}  // namespace tf_databuf
