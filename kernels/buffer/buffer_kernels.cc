// The buffers' kernels. Each checks its inputs and makes one call into kernels/core/buffer.

#include <algorithm>
#include <vector>

#include "kernels/buffer/buffer_resource.h"
#include "kernels/core/buffer/prioritized_buffer.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "kernels/core/format_version.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using Context = tf::OpKernelContext;

constexpr int64_t kMaxRowsPerSample = int64_t{1} << 28;

// A checkpoint's header holds these, in this order.
enum Header { kVersion, kNextId, kOldestSlot, kSeed, kSamplesDrawn, kHeaderSize };
constexpr int64_t kFormatVersion = 1;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckShape(const tf::Tensor& tensor, const char* name, const tf::TensorShape& shape) {
  if (tensor.shape() == shape) return absl::OkStatus();
  return Invalid("\"", name, "\" has shape ", ShapeText(tensor.shape()), ", but must have shape ",
                 ShapeText(shape), ".");
}

absl::StatusOr<int64_t> CountIn(const tf::Tensor& tensor, const char* name, int64_t least) {
  TDB_RETURN_IF_ERROR(CheckShape(tensor, name, {}));
  const int64_t count = tensor.scalar<int64_t>()();
  if (count >= least && count <= kMaxRowsPerSample) return count;
  return Invalid("\"", name, "\" is ", count, ", but must be from ", least, " to 2^28.");
}

// An input may lie over a NumPy array, whose alignment would make Tensor's own accessors abort.
template <typename T>
absl::Span<T> SpanOf(const tf::Tensor& tensor) {
  return absl::Span<T>(static_cast<T*>(tensor.data()), tensor.NumElements());
}

// A copy of a tensor of `Wide` or `Narrow`. It may lie over a NumPy array that another thread
// writes to, so only a copy stays as it was checked.
template <typename Wide, typename Narrow>
std::vector<Wide> ValuesOf(const tf::Tensor& tensor) {
  const auto copy = [](auto values) { return std::vector<Wide>(values.begin(), values.end()); };
  return tensor.dtype() == tf::DataTypeToEnum<Wide>::value ? copy(SpanOf<const Wide>(tensor))
                                                           : copy(SpanOf<const Narrow>(tensor));
}

template <typename T>
absl::StatusOr<absl::Span<T>> Allocate(Context* ctx, int output, const tf::TensorShape& shape) {
  tf::Tensor* tensor = nullptr;
  TDB_RETURN_IF_ERROR(ctx->allocate_output(output, shape, &tensor));
  return SpanOf<T>(*tensor);
}

template <typename Kind>
absl::StatusOr<Kind*> As(const BufferResource& resource) {
  if (auto* buffer = dynamic_cast<Kind*>(&resource.buffer())) return buffer;
  return Invalid("this op is for another kind of buffer.");
}

absl::Status Size(Context* ctx, const BufferResource& resource) {
  ctx->set_output(0, tf::Tensor(resource.buffer().size()));
  return absl::OkStatus();
}

absl::Status Clear(Context* ctx, const BufferResource& resource) {
  resource.buffer().Clear();
  return absl::OkStatus();
}

absl::Status Add(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 1));
  return resource.buffer().Add(batch.columns, batch.rows);
}

absl::Status Read(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, ctx->input(1).shape()));
  return resource.buffer().Read(ValuesOf<int64_t, int32_t>(ctx->input(1)), columns);
}

absl::Status ReadAll(Context* ctx, const BufferResource& resource) {
  return resource.buffer().ReadAll(
      [&](int64_t rows) { return resource.AllocateColumns(ctx, {rows}); });
}

absl::Status Sample(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n}));
  return resource.buffer().Sample(n, columns);
}

absl::Status AddWithPriorities(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<PrioritizedBuffer>(resource));
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 2));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(1), "priorities", {batch.rows}));
  return buffer->AddWithPriorities(batch.columns, ValuesOf<double, float>(ctx->input(1)));
}

absl::Status SampleByPriority(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<PrioritizedBuffer>(resource));
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(2), "beta", {}));
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n}));
  TDB_ASSIGN_OR_RETURN(const auto ids, Allocate<int64_t>(ctx, columns.size(), {n}));
  TDB_ASSIGN_OR_RETURN(const auto weights, Allocate<float>(ctx, columns.size() + 1, {n}));
  return buffer->SampleByPriority(SpanOf<const double>(ctx->input(2))[0], columns, ids, weights);
}

absl::Status UpdatePriorities(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<PrioritizedBuffer>(resource));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(2), "priorities", ctx->input(1).shape()));
  return buffer->Update(ValuesOf<int64_t, int32_t>(ctx->input(1)),
                        ValuesOf<double, float>(ctx->input(2)));
}

absl::Status AddStep(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<TrajectoryBuffer>(resource));
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 2));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(1), "is_last", {batch.rows}));
  return buffer->AddStep(batch.columns, ValuesOf<double, bool>(ctx->input(1)));
}

absl::Status CountWindows(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<TrajectoryBuffer>(resource));
  TDB_ASSIGN_OR_RETURN(const int64_t length, CountIn(ctx->input(1), "length", 1));
  ctx->set_output(0, tf::Tensor(buffer->CountWindows(length)));
  return absl::OkStatus();
}

absl::Status SampleWindows(Context* ctx, const BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, As<TrajectoryBuffer>(resource));
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_ASSIGN_OR_RETURN(const int64_t length, CountIn(ctx->input(2), "length", 1));
  if (n * length > kMaxRowsPerSample) {
    return Invalid("\"n\" times \"length\" is ", n * length, ", but must be at most 2^28.");
  }
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n, length}));
  return buffer->SampleWindows(n, length, columns);
}

absl::Status Export(Context* ctx, const BufferResource& resource) {
  const Buffer& buffer = resource.buffer();
  const auto allocate = [&](int64_t rows) -> absl::StatusOr<Buffer::Destination> {
    TDB_ASSIGN_OR_RETURN(auto records, Allocate<char>(ctx, 0, {rows, buffer.record_bytes()}));
    TDB_ASSIGN_OR_RETURN(auto text,
                         Allocate<tf::tstring>(ctx, 1, {rows, buffer.strings_per_row()}));
    return Buffer::Destination{records.data(), text.data()};
  };
  TDB_ASSIGN_OR_RETURN(const BufferState state, buffer.Export(allocate));
  ctx->set_output(2, tf::Tensor(tf::tstring(resource.DebugString())));

  TDB_ASSIGN_OR_RETURN(const auto header, Allocate<int64_t>(ctx, 3, {kHeaderSize}));
  header[kVersion] = kFormatVersion;
  header[kNextId] = state.position.next_id;
  header[kOldestSlot] = state.position.oldest_slot;
  header[kSeed] = state.seed;
  header[kSamplesDrawn] = state.samples_drawn;

  const int64_t num_marks = state.marks.size();
  TDB_ASSIGN_OR_RETURN(const auto marks, Allocate<double>(ctx, 4, {num_marks}));
  std::copy(state.marks.begin(), state.marks.end(), marks.begin());
  return absl::OkStatus();
}

absl::Status Import(Context* ctx, const BufferResource& resource) {
  const tf::Tensor &records = ctx->input(1), &strings = ctx->input(2), &spec = ctx->input(3);
  const auto header = SpanOf<const int64_t>(ctx->input(4));
  const auto marks = SpanOf<const double>(ctx->input(5));
  if (!header.empty()) {
    TDB_RETURN_IF_ERROR(CheckFormatVersion("the checkpoint", header[kVersion], kFormatVersion));
  }
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(4), "header", {kHeaderSize}));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(5), "marks", {ctx->input(5).NumElements()}));
  TDB_RETURN_IF_ERROR(CheckShape(spec, "spec", {}));
  if (const std::string saved = spec.scalar<tf::tstring>()(); saved != resource.DebugString()) {
    return Invalid("the checkpoint holds a ", saved, ", but this is a ", resource.DebugString(),
                   ". Restore it into a buffer with the data_spec that it was saved with.");
  }
  Buffer& buffer = resource.buffer();
  const int64_t rows = records.dims() == 2 ? records.dim_size(0) : 0;
  const auto has_rows_of = [rows](const tf::Tensor& tensor, int64_t width) {
    return tensor.dims() == 2 && tensor.dim_size(0) == rows && tensor.dim_size(1) == width;
  };
  if (!has_rows_of(records, buffer.record_bytes()) ||
      !has_rows_of(strings, buffer.strings_per_row())) {
    return absl::DataLossError("the checkpoint's rows do not fit its data_spec.");
  }
  const BufferState state{{rows, header[kNextId], header[kOldestSlot]},
                          static_cast<uint64_t>(header[kSeed]),
                          static_cast<uint64_t>(header[kSamplesDrawn]),
                          {marks.begin(), marks.end()}};
  return buffer.Import(state, SpanOf<const char>(records).data(),
                       SpanOf<const tf::tstring>(strings).data());
}

// A forked child may read its copy of a buffer, and restore into it. What it added would be lost.
enum Allowed { kInAnyProcess, kInOwningProcess };

// Finds the buffer behind the first input, and calls `kRun` with it.
template <absl::Status (*kRun)(Context*, const BufferResource&), Allowed kAllowed>
class BufferOp : public tf::OpKernel {
 public:
  explicit BufferOp(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    if (!ctx->HasAttr("shapes")) return;
    OP_REQUIRES_OK(ctx, ctx->GetAttr("dtypes", &dtypes_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("shapes", &shapes_));
  }

  // Handing a usual batch's op to another thread takes as long as running it.
  bool IsExpensive() override { return false; }

  void Compute(Context* ctx) override {
    OP_REQUIRES_OK(ctx, CheckShape(ctx->input(0), "buffer", {}));
    tf::core::RefCountPtr<BufferResource> resource;
    OP_REQUIRES_OK(
        ctx, tf::LookupResource(ctx, ctx->input(0).scalar<tf::ResourceHandle>()(), &resource));
    const BufferOptions& options = resource->options();
    OP_REQUIRES(ctx,
                (dtypes_.empty() || dtypes_ == options.dtypes) &&
                    (shapes_.empty() || shapes_ == options.shapes),
                Invalid("The op's dtypes and shapes do not fit a ", resource->DebugString(), "."));
    if (kAllowed == kInOwningProcess) {
      OP_REQUIRES_OK(ctx, resource->owner().CheckMayChange(options.kind));
    }
    if (const absl::Status status = kRun(ctx, *resource); !status.ok()) {
      ctx->SetStatus({status.code(), absl::StrCat(options.kind, ": ", status.message())});
    }
  }

 private:
  // Of the columns that the op gives; empty if it gives none, or does not say.
  tf::DataTypeVector dtypes_;
  std::vector<tf::TensorShape> shapes_;
};

tf::Tensor NewBuffer(Context* ctx, const BufferOptions& options) {
  tf::Tensor handle(tf::DT_RESOURCE, {});
  handle.scalar<tf::ResourceHandle>()() =
      tf::ResourceHandle::MakeRefCountingHandle(new BufferResource(options), ctx->device()->name());
  return handle;
}

class MakeBufferOp : public tf::OpKernel {
 public:
  explicit MakeBufferOp(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, options_.ReadSpec(ctx));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("capacity", &options_.capacity));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("seed", &options_.seed));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("alpha", &options_.alpha));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("num_envs", &options_.num_envs));
    OP_REQUIRES_OK(ctx, options_.Check());
    OP_REQUIRES_OK(ctx, ctx->GetAttr("once", &once_));
  }

  void Compute(Context* ctx) override {
    MutexLock lock(mutex_);
    tf::Tensor handle = kept_;
    if (handle.dtype() != tf::DT_RESOURCE) {
      handle = NewBuffer(ctx, options_);
      if (once_) kept_ = handle;
    }
    ctx->set_output(0, handle);
  }

 private:
  BufferOptions options_;
  bool once_ = false;
  Mutex mutex_;
  tf::Tensor kept_ ABSL_GUARDED_BY(mutex_);
};

class CreateBufferOp : public tf::OpKernel {
 public:
  explicit CreateBufferOp(tf::OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, spec_.ReadSpec(ctx));
  }

  void Compute(Context* ctx) override {
    int input = 0;
    for (const char* name : {"capacity", "seed", "alpha", "num_envs"}) {
      OP_REQUIRES_OK(ctx, CheckShape(ctx->input(input++), name, {}));
    }
    BufferOptions options = spec_;
    options.capacity = SpanOf<const int64_t>(ctx->input(0))[0];
    options.seed = SpanOf<const int64_t>(ctx->input(1))[0];
    options.alpha = SpanOf<const float>(ctx->input(2))[0];
    options.num_envs = SpanOf<const int64_t>(ctx->input(3))[0];
    OP_REQUIRES_OK(ctx, options.Check());
    ctx->set_output(0, NewBuffer(ctx, options));
  }

 private:
  BufferOptions spec_;
};

REGISTER_KERNEL_BUILDER(Name("DatabufBuffer").Device(tf::DEVICE_CPU), MakeBufferOp);
REGISTER_KERNEL_BUILDER(Name("DatabufBufferCreate").Device(tf::DEVICE_CPU), CreateBufferOp);

#define REGISTER_BUFFER_KERNEL(function, allowed)                                 \
  REGISTER_KERNEL_BUILDER(Name("DatabufBuffer" #function).Device(tf::DEVICE_CPU), \
                          BufferOp<function, allowed>)

REGISTER_BUFFER_KERNEL(Size, kInAnyProcess);
REGISTER_BUFFER_KERNEL(Clear, kInOwningProcess);
REGISTER_BUFFER_KERNEL(Add, kInOwningProcess);
REGISTER_BUFFER_KERNEL(Read, kInAnyProcess);
REGISTER_BUFFER_KERNEL(ReadAll, kInAnyProcess);
REGISTER_BUFFER_KERNEL(Sample, kInAnyProcess);
REGISTER_BUFFER_KERNEL(AddWithPriorities, kInOwningProcess);
REGISTER_BUFFER_KERNEL(SampleByPriority, kInAnyProcess);
REGISTER_BUFFER_KERNEL(UpdatePriorities, kInOwningProcess);
REGISTER_BUFFER_KERNEL(AddStep, kInOwningProcess);
REGISTER_BUFFER_KERNEL(CountWindows, kInAnyProcess);
REGISTER_BUFFER_KERNEL(SampleWindows, kInAnyProcess);
REGISTER_BUFFER_KERNEL(Export, kInAnyProcess);
REGISTER_BUFFER_KERNEL(Import, kInAnyProcess);

}  // namespace
}  // namespace tf_databuf
