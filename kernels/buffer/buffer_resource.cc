#include "kernels/buffer/buffer_resource.h"

#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "kernels/core/interruption.h"
#include "kernels/core/mutex.h"

namespace tf_databuf::buffers {
namespace {

// Both keep every product of sizes far from overflow.
constexpr int64_t kMaxCapacity = int64_t{1} << 48;
constexpr int64_t kMaxValuesPerRow = int64_t{1} << 32;
// An environment takes a few words before it has any step.
constexpr int64_t kMaxEnvs = int64_t{1} << 24;

std::unique_ptr<Buffer> MakeBuffer(const BufferOptions& options) {
  std::vector<ColumnWidth> widths;
  for (size_t c = 0; c < options.dtypes.size(); ++c) {
    widths.push_back({static_cast<size_t>(options.shapes[c].num_elements()),
                      options.dtypes[c] == tf::DT_STRING,
                      static_cast<size_t>(tf::DataTypeSize(options.dtypes[c]))});
  }
  Ring ring(std::move(widths), options.capacity / options.num_envs, options.num_envs);
  const uint64_t seed = options.seed;
  if (options.kind == "PrioritizedBuffer") {
    return std::make_unique<PrioritizedBuffer>(std::move(ring), seed, options.alpha, options.limit);
  }
  if (options.kind == "TrajectoryBuffer") {
    const auto alpha = options.prioritized ? std::optional<double>(options.alpha) : std::nullopt;
    return std::make_unique<TrajectoryBuffer>(std::move(ring), seed, alpha, options.limit);
  }
  return std::make_unique<Buffer>(std::move(ring), seed, options.limit);
}

}  // namespace

absl::Status BufferOptions::ReadAttributes(tf::OpKernelConstruction* ctx) {
  TDB_RETURN_IF_ERROR(ctx->GetAttr("kind", &kind));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("names", &names));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("dtypes", &dtypes));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("shapes", &shapes));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("prioritized", &prioritized));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("shared_name", &shared_name));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("watch_interrupts", &watch_interrupts));
  float samples_per_insert = 0, tolerance = 0;
  TDB_RETURN_IF_ERROR(ctx->GetAttr("samples_per_insert", &samples_per_insert));
  TDB_RETURN_IF_ERROR(ctx->GetAttr("tolerance", &tolerance));
  limit = {0, samples_per_insert, tolerance};
  return ctx->GetAttr("min_size", &limit.min_size);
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
  if (const int64_t most = kind == "TrajectoryBuffer" ? kMaxEnvs : 1; num_envs > most) {
    return invalid("num_envs is ", num_envs, ", but must be at most ", most, ".");
  }
  if (!(alpha >= 0 && alpha <= Priorities::kMaxAlpha)) {
    return invalid("alpha is ", alpha, ", but must be from 0 to ", Priorities::kMaxAlpha, ".");
  }
  if (limit.min_size > capacity) {
    return invalid("min_size is ", limit.min_size, ", which a capacity of ", capacity,
                   " rows never reaches.");
  }
  if (!(limit.samples_per_insert >= 0 && limit.tolerance >= 0 &&
        std::isfinite(limit.samples_per_insert + limit.tolerance))) {
    return invalid("samples_per_insert and tolerance must be finite and not negative.");
  }
  return absl::OkStatus();
}

std::string BufferOptions::SpecText() const {
  std::string text = absl::StrCat(kind, " of {");
  for (size_t c = 0; c < names.size(); ++c) {
    absl::StrAppend(&text, c > 0 ? ", \"" : "\"", names[c], "\": ", tf::DataTypeString(dtypes[c]),
                    " ", ShapeText(shapes[c]));
  }
  absl::StrAppend(&text, "}");
  if (num_envs > 1) absl::StrAppend(&text, " for ", num_envs, " environments");
  return text;
}

std::string BufferOptions::Text() const {
  std::string text = absl::StrCat(SpecText(), " with capacity ", capacity);
  if (prioritized || kind == "PrioritizedBuffer") absl::StrAppend(&text, ", alpha ", alpha);
  if (limit.limits()) {
    absl::StrAppend(&text, ", min_size ", limit.min_size, ", samples_per_insert ",
                    limit.samples_per_insert, ", tolerance ", limit.tolerance);
  }
  return text;
}

BufferResource::BufferResource(BufferOptions options)
    : options_(std::move(options)), buffer_(MakeBuffer(options_)), gate_(*buffer_) {}

absl::StatusOr<BufferResource*> BufferResource::Open(const BufferOptions& options) {
  TDB_RETURN_IF_ERROR(options.Check());
  if (options.watch_interrupts) WatchInterrupts();
  if (options.shared_name.empty()) return new BufferResource(options);

  // Not a device's resource manager: a server's devices are not those of its own process's ops.
  static Mutex& mutex = *new Mutex;
  static auto& shared = *new std::map<std::string, BufferResource*>;
  MutexLock lock(mutex);
  BufferResource*& resource = shared[options.shared_name];
  if (resource == nullptr) resource = new BufferResource(options);
  if (resource->options_.Text() != options.Text()) {
    return Invalid("The buffer named \"", options.shared_name, "\" is a ",
                   resource->options_.Text(), ", not a ", options.Text(),
                   ". Give the same arguments, or another name.");
  }
  resource->Ref();
  return resource;
}

absl::Status BufferResource::Named(const absl::Status& status) const {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(options_.kind, ": ", status.message())};
}

absl::StatusOr<BufferResource::Batch> BufferResource::InputBatch(Context* ctx, int first) const {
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
    Context* ctx, const tf::TensorShape& rows, int first, absl::Span<const int64_t> stacks) const {
  std::vector<void*> columns(options_.shapes.size());
  for (size_t c = 0; c < columns.size(); ++c) {
    tf::TensorShape shape = rows;
    TDB_RETURN_IF_ERROR(shape.AppendShapeWithStatus(options_.shapes[c]));
    if (!stacks.empty() && stacks[c] > 0) TDB_RETURN_IF_ERROR(shape.AddDimWithStatus(stacks[c]));
    if (shape.num_elements() > kMaxCapacity) {  // Or its size in bytes could overflow.
      return absl::ResourceExhaustedError(absl::StrCat("no memory for shape ", ShapeText(shape)));
    }
    tf::Tensor* column = nullptr;
    TDB_RETURN_IF_ERROR(ctx->allocate_output(first + c, shape, &column));
    columns[c] = column->data();
  }
  return columns;
}

}  // namespace tf_databuf::buffers
