// The kernels that save and restore a buffer, at one go or piece by piece.

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/buffer/buffer_kernel.h"
#include "kernels/core/buffer/pages.h"
#include "kernels/core/mutex.h"

namespace tf_databuf::buffers {
namespace {

constexpr size_t kHugeBytes = 4 << 20;

using BufferPtr = tf::core::RefCountPtr<BufferResource>;

BufferPtr NewReference(BufferResource& resource) {
  resource.Ref();
  return BufferPtr(&resource);
}

struct MomentResource : tf::ResourceBase {
  MomentResource(BufferResource& of, std::shared_ptr<Moment> rows)
      : resource(NewReference(of)), moment(std::move(rows)) {}
  std::string DebugString() const override { return "A moment of a buffer"; }

  const BufferPtr resource;
  const std::shared_ptr<Moment> moment;
};

struct ImportResource : tf::ResourceBase {
  ImportResource(BufferResource& of, BufferState saved, Ring blank)
      : resource(NewReference(of)),
        state(std::move(saved)),
        missing(blank.size()),
        ring(std::move(blank)) {}
  std::string DebugString() const override { return "An import into a buffer"; }

  const BufferPtr resource;
  const BufferState state;
  Mutex mutex;
  int64_t missing ABSL_GUARDED_BY(mutex);
  std::optional<Ring> ring ABSL_GUARDED_BY(mutex);  // Until the buffer has it.
};

// Of many large tensors that come one after another, malloc would keep the memory of some twenty.
class PagesBuffer : public tf::TensorBuffer {
 public:
  PagesBuffer(Pages pages, size_t size)
      : TensorBuffer(pages.data()), pages_(std::move(pages)), size_(size) {}

  size_t size() const override { return size_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tf::AllocationDescription*) const override {}

 private:
  const Pages pages_;
  const size_t size_;
};

// The op's first two outputs, for rows that the buffer holds or held.
absl::StatusOr<OutputRecords> AllocateRecords(Context* ctx, const Buffer& buffer, int64_t rows) {
  const size_t size = rows * buffer.record_bytes();
  TDB_ASSIGN_OR_RETURN(Pages pages, Pages::Allocate(size, /*huge_pages=*/size >= kHugeBytes));
  const tf::core::RefCountPtr<PagesBuffer> bytes(new PagesBuffer(std::move(pages), size));
  ctx->set_output(0, tf::Tensor(tf::DT_UINT8, {rows, buffer.record_bytes()}, bytes.get()));
  TDB_ASSIGN_OR_RETURN(auto text, Allocate<tf::tstring>(ctx, 1, {rows, buffer.strings_per_row()}));
  return OutputRecords{bytes->base<char>(), text.data()};
}

// The inputs `first` and the next, and their number of rows.
absl::StatusOr<std::pair<InputRecords, int64_t>> RecordsIn(Context* ctx, int first,
                                                           const Buffer& buffer) {
  const tf::Tensor &records = ctx->input(first), &strings = ctx->input(first + 1);
  const int64_t rows = records.dims() == 2 ? records.dim_size(0) : 0;
  const auto has_rows_of = [rows](const tf::Tensor& tensor, int64_t width) {
    return tensor.dims() == 2 && tensor.dim_size(0) == rows && tensor.dim_size(1) == width;
  };
  if (!has_rows_of(records, buffer.record_bytes()) ||
      !has_rows_of(strings, buffer.strings_per_row())) {
    return absl::DataLossError("the checkpoint's rows do not fit its data_spec.");
  }
  return std::pair(
      InputRecords{SpanOf<const char>(records).data(), SpanOf<const tf::tstring>(strings).data()},
      rows);
}

// The spec, the header and the priorities, as the outputs from `first` on.
absl::Status SetState(Context* ctx, int first, const BufferResource& resource,
                      const BufferState& state) {
  ctx->set_output(first, tf::Tensor(tf::tstring(resource.options().SpecText())));
  const std::vector<int64_t> header = state.Header();
  const int64_t header_size = header.size(), num_priorities = state.priorities.size();
  TDB_RETURN_IF_ERROR(SetOutput<int64_t>(ctx, first + 1, {header_size}, header));
  return SetOutput<double>(ctx, first + 2, {num_priorities}, state.priorities);
}

// The same as inputs, which go with `rows` rows.
absl::StatusOr<BufferState> StateIn(Context* ctx, int first, const BufferResource& resource,
                                    int64_t rows) {
  const tf::Tensor &header = ctx->input(first + 1), &priorities = ctx->input(first + 2);
  TDB_RETURN_IF_ERROR(CheckShape(header, "header", {header.NumElements()}));
  TDB_RETURN_IF_ERROR(CheckShape(priorities, "marks", {priorities.NumElements()}));
  TDB_ASSIGN_OR_RETURN(const std::string spec, ScalarIn<tf::tstring>(ctx->input(first), "spec"));
  const BufferOptions& options = resource.options();
  auto state = BufferState::Decode(SpanOf<const int64_t>(header), SpanOf<const double>(priorities),
                                   {rows, options.num_envs, options.kind == "TrajectoryBuffer"});
  // A newer format may word its spec in another way.
  if (absl::IsUnimplemented(state.status()) || spec == options.SpecText()) return state;
  return Invalid("the checkpoint holds a ", spec, ", but this is a ", options.SpecText(),
                 ". Restore it into a buffer with the data_spec that it was saved with.");
}

// The second input, and its number of rows.
absl::StatusOr<std::pair<std::vector<RowRun>, int64_t>> RunsIn(Context* ctx) {
  const tf::Tensor& tensor = ctx->input(1);
  TDB_RETURN_IF_ERROR(CheckShape(tensor, "runs", {tensor.NumElements() / 3, 3}));
  std::vector<RowRun> runs;
  int64_t rows = 0;
  for (auto values = SpanOf<const int64_t>(tensor); !values.empty(); values.remove_prefix(3)) {
    const RowRun run{values[0], values[1], values[2]};
    if (run.first < 0 || run.end < run.first || run.end - run.first > kMaxRowsPerSample - rows) {
      return Invalid("\"runs\" must go forward, and over at most 2^28 rows.");
    }
    runs.push_back(run);
    rows += run.end - run.first;
  }
  return std::pair(std::move(runs), rows);
}

absl::Status Export(Context* ctx, BufferResource& resource) {
  const Buffer& buffer = resource.buffer();
  const auto allocate = [&](int64_t rows) { return AllocateRecords(ctx, buffer, rows); };
  TDB_ASSIGN_OR_RETURN(const BufferState state, buffer.Export(allocate));
  return SetState(ctx, 2, resource, state);
}

absl::Status Import(Context* ctx, BufferResource& resource) {
  const tf::Tensor& records = ctx->input(1);
  if (records.dims() == 1 && ctx->input(2).dims() == 1) {
    return absl::UnimplementedError(
        "the checkpoint's rows are in chunk files, which only a buffer of this process reads, and "
        "only eagerly. Load it with tdb.Checkpointer in the process that holds the buffer.");
  }
  TDB_ASSIGN_OR_RETURN(const BufferState state,
                       StateIn(ctx, 3, resource, records.dims() == 2 ? records.dim_size(0) : 0));
  TDB_ASSIGN_OR_RETURN(const auto rows, RecordsIn(ctx, 1, resource.buffer()));
  return resource.buffer().Import(state, rows.first, rows.second);
}

absl::Status Freeze(Context* ctx, BufferResource& resource) {
  const Buffer::Frozen frozen = resource.buffer().Freeze();
  ctx->set_output(0, HandleOf(ctx, new MomentResource(resource, frozen.rows)));
  TDB_RETURN_IF_ERROR(SetState(ctx, 1, resource, frozen.state));
  const int64_t lanes = frozen.state.lanes.size();
  std::vector<int64_t> runs;
  for (int64_t i = 0; i < lanes; ++i) {
    runs.insert(runs.end(), {i, frozen.state.lanes[i].oldest(), frozen.state.lanes[i].next});
  }
  ctx->set_output(5, tf::Tensor(frozen.rows->bytes()));
  ctx->set_output(6, tf::Tensor(frozen.imports));
  return SetOutput<int64_t>(ctx, 4, {lanes, 3}, runs);
}

absl::Status ReadFrozen(Context* ctx, MomentResource& frozen) {
  const Buffer& buffer = frozen.resource->buffer();
  TDB_ASSIGN_OR_RETURN(const auto runs, RunsIn(ctx));
  for (const RowRun& run : runs.first) {
    if (!frozen.moment->Had(run)) return Invalid("\"runs\" has rows that the moment does not.");
  }
  TDB_ASSIGN_OR_RETURN(const OutputRecords to, AllocateRecords(ctx, buffer, runs.second));
  return buffer.ReadFrozen(*frozen.moment, runs.first, to);
}

absl::Status BeginImport(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(BufferState state, StateIn(ctx, 1, resource, 0));
  TDB_ASSIGN_OR_RETURN(Ring ring, resource.buffer().BlankFor(state));
  ctx->set_output(0,
                  HandleOf(ctx, new ImportResource(resource, std::move(state), std::move(ring))));
  return absl::OkStatus();
}

absl::Status ImportRows(Context* ctx, ImportResource& pending) {
  TDB_ASSIGN_OR_RETURN(const auto runs, RunsIn(ctx));
  TDB_ASSIGN_OR_RETURN(const auto rows, RecordsIn(ctx, 2, pending.resource->buffer()));
  MutexLock lock(pending.mutex);
  if (!pending.ring || runs.second != rows.second) return MisfitStateError();
  int64_t position = 0;
  for (const RowRun& run : runs.first) {
    if (run.lane < 0 || run.lane >= pending.ring->lanes().count()) return MisfitStateError();
    for (RingRow row{run.lane, run.first}; row.number < run.end; ++row.number) {
      pending.missing -= pending.ring->Import(row, rows.first, position++);
    }
  }
  return absl::OkStatus();
}

absl::Status FinishImport(Context* ctx, ImportResource& pending) {
  MutexLock lock(pending.mutex);
  if (!pending.ring || pending.missing != 0) return MisfitStateError();
  Ring ring = *std::exchange(pending.ring, std::nullopt);
  return pending.resource->gate().Run([&] {
    ctx->set_output(0,
                    tf::Tensor(pending.resource->buffer().Adopt(pending.state, std::move(ring))));
    return absl::OkStatus();
  });
}

// The kernel of an op on a moment or an unfinished import.
template <typename Resource, absl::Status (*kRun)(Context*, Resource&)>
class PieceKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(Context* ctx) override {
    const auto found = Find<Resource>(ctx, "handle");
    OP_REQUIRES_OK(ctx, found.status());
    ctx->SetStatus((*found)->resource->Named(kRun(ctx, **found)));
  }
};

REGISTER_BUFFER_KERNEL(Export, kUngated);
REGISTER_BUFFER_KERNEL(Import, kRestores);
REGISTER_BUFFER_KERNEL(Freeze, kUngated);
REGISTER_BUFFER_KERNEL(BeginImport, kUngated);
REGISTER_BUFFER_CLASS("ReadFrozen", PieceKernel<MomentResource, ReadFrozen>);
REGISTER_BUFFER_CLASS("ImportRows", PieceKernel<ImportResource, ImportRows>);
REGISTER_BUFFER_CLASS("FinishImport", PieceKernel<ImportResource, FinishImport>);

}  // namespace
}  // namespace tf_databuf::buffers
