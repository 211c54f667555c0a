// The kernels that add steps, and draw windows and transitions.

#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/buffer/buffer_kernel.h"
#include "kernels/core/buffer/trajectory_buffer.h"
#include "kernels/snapshot/environment.h"
#include "tensorflow/core/framework/register_types.h"

namespace tf_databuf::buffers {
namespace {

using ValueReader = double (*)(const char*);

template <typename T>
double ReadAs(const char* bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof(T));
  return static_cast<double>(value);
}

// Null for a dtype that is not of real numbers.
ValueReader ReaderOf(tf::DataType dtype) {
#define TDB_READER(T) \
  if (dtype == tf::DataTypeToEnum<T>::value) return ReadAs<T>;
  TF_CALL_REAL_NUMBER_TYPES(TDB_READER)
#undef TDB_READER
  return nullptr;
}

// Of an input that is a list of one vector or none. Without `rows`, it may have any length.
template <typename Wide, typename Narrow>
absl::StatusOr<std::optional<std::vector<Wide>>> OptionalValues(Context* ctx, const char* name,
                                                                std::optional<int64_t> rows) {
  tf::OpInputList list;
  TDB_RETURN_IF_ERROR(ctx->input_list(name, &list));
  if (list.size() == 0) return std::nullopt;
  if (list.size() > 1) return Invalid("\"", name, "\" must be one tensor or none.");
  TDB_RETURN_IF_ERROR(CheckShape(list[0], name, {rows.value_or(list[0].NumElements())}));
  return ValuesOf<Wide, Narrow>(list[0]);
}

absl::Status CheckRows(int64_t n, int64_t each, const char* name) {
  if (n * each <= kMaxRowsPerSample) return absl::OkStatus();
  return Invalid("\"n\" times \"", name, "\" is ", n * each, ", but must be at most 2^28.");
}

absl::Status AddStep(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, 2));
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(1), "is_last", {batch.rows}));
  return buffer->AddSteps(batch.columns, {ValuesOf<uint8_t, bool>(ctx->input(1))});
}

absl::Status AddSteps(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  int first = 0, end = 0;
  TDB_RETURN_IF_ERROR(ctx->op_kernel().InputRange("columns", &first, &end));
  TDB_ASSIGN_OR_RETURN(const auto batch, resource.InputBatch(ctx, first));
  const int64_t rows = batch.rows;
  TDB_RETURN_IF_ERROR(CheckShape(ctx->input(1), "is_last", {rows}));
  StepMetadata metadata{ValuesOf<uint8_t, bool>(ctx->input(1))};
  TDB_ASSIGN_OR_RETURN(metadata.is_terminal,
                       OptionalValues<uint8_t, bool>(ctx, "is_terminal", rows));
  TDB_ASSIGN_OR_RETURN(metadata.env_ids, OptionalValues<int64_t, int32_t>(ctx, "env_ids", rows));
  TDB_ASSIGN_OR_RETURN(metadata.priorities, OptionalValues<double, float>(ctx, "priorities", rows));
  return buffer->AddSteps(batch.columns, std::move(metadata));
}

absl::Status EndEpisodes(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  TDB_ASSIGN_OR_RETURN(auto ids, OptionalValues<int64_t, int32_t>(ctx, "env_ids", std::nullopt));
  return buffer->EndEpisodes(std::move(ids));
}

absl::Status CountTransitions(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  TDB_ASSIGN_OR_RETURN(const int64_t n_step, CountIn(ctx->input(1), "n_step", 1));
  TDB_ASSIGN_OR_RETURN(const int64_t depth, CountIn(ctx->input(2), "depth", 0));
  ctx->set_output(0, tf::Tensor(buffer->CountAnchors(TransitionForm{n_step, {depth}}.reach())));
  return absl::OkStatus();
}

absl::Status ReadEpisodes(Context* ctx, BufferResource& resource) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  return buffer->ReadEpisodes(
      [&](int64_t rows) -> absl::StatusOr<TrajectoryBuffer::EpisodeOutputs> {
        TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {rows}));
        const int next = columns.size();
        TDB_ASSIGN_OR_RETURN(const auto env_ids, Allocate<int64_t>(ctx, next, {rows}));
        TDB_ASSIGN_OR_RETURN(const auto first, Allocate<bool>(ctx, next + 1, {rows}));
        TDB_ASSIGN_OR_RETURN(const auto last, Allocate<bool>(ctx, next + 2, {rows}));
        TDB_ASSIGN_OR_RETURN(const auto terminal, Allocate<bool>(ctx, next + 3, {rows}));
        return {{columns, env_ids.data(), first.data(), last.data(), terminal.data()}};
      });
}

absl::Status CountWindows(Context* ctx, BufferResource& resource, WindowForm::Padding padding) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  TDB_ASSIGN_OR_RETURN(const int64_t length, CountIn(ctx->input(1), "length", 1));
  ctx->set_output(0, tf::Tensor(buffer->CountAnchors(WindowForm{length, padding}.reach())));
  return absl::OkStatus();
}

// Serves both ops that draw windows. The older has no outputs but the columns.
absl::Status DrawWindows(Context* ctx, BufferResource& resource, WindowForm::Padding padding) {
  TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
  TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
  TDB_ASSIGN_OR_RETURN(const int64_t length, CountIn(ctx->input(2), "length", 1));
  TDB_RETURN_IF_ERROR(CheckRows(n, length, "length"));
  TDB_ASSIGN_OR_RETURN(const auto columns, resource.AllocateColumns(ctx, {n, length}));
  if (ctx->num_outputs() == static_cast<int>(columns.size())) {
    std::vector<int64_t> ids(n);
    std::vector<float> weights(n);
    return buffer->SampleWindows({length}, columns, /*mask=*/nullptr,
                                 {0, absl::MakeSpan(ids), absl::MakeSpan(weights)});
  }
  TDB_ASSIGN_OR_RETURN(const auto mask, Allocate<bool>(ctx, columns.size(), {n, length}));
  TDB_ASSIGN_OR_RETURN(const Drawn drawn, PrepareDrawn(ctx, 3, n));
  return buffer->SampleWindows({length, padding}, columns, mask.data(), drawn);
}

template <absl::Status (*kRun)(Context*, BufferResource&, WindowForm::Padding), Access kAccess>
class WindowKernel : public BufferKernel {
 public:
  explicit WindowKernel(tf::OpKernelConstruction* ctx) : BufferKernel(ctx, kAccess) {
    std::string pad;
    if (ctx->HasAttr("pad")) OP_REQUIRES_OK(ctx, ctx->GetAttr("pad", &pad));
    if (pad == "start") padding_ = WindowForm::kAtStart;
    if (pad == "end") padding_ = WindowForm::kAtEnd;
  }

 private:
  absl::Status Run(Context* ctx, BufferResource& resource) const override {
    return kRun(ctx, resource, padding_);
  }

  WindowForm::Padding padding_ = WindowForm::kNone;
};

class DrawTransitionsKernel : public BufferKernel {
 public:
  explicit DrawTransitionsKernel(tf::OpKernelConstruction* ctx)
      : BufferKernel(ctx, Access::kDraws) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("stacks", &stacks_));
    OP_REQUIRES_OK(ctx, ctx->GetAttr("reward_column", &reward_column_));
    for (int64_t depth : stacks_) {
      OP_REQUIRES(ctx, depth >= 0 && depth <= kMaxRowsPerSample,
                  Invalid("\"stack\" has ", depth, ", but a stack holds at most 2^28 frames."));
    }
  }

 private:
  absl::Status Run(Context* ctx, BufferResource& resource) const override {
    TDB_ASSIGN_OR_RETURN(auto* buffer, resource.As<TrajectoryBuffer>());
    const BufferOptions& options = resource.options();
    const int fields = options.dtypes.size();
    if (stacks_.size() != options.dtypes.size() || reward_column_ >= fields ||
        !ReaderOf(options.dtypes[reward_column_])) {
      return Invalid("the op needs a stack for each field, and a reward of real numbers.");
    }
    TDB_ASSIGN_OR_RETURN(const int64_t n, CountIn(ctx->input(1), "n", 0));
    TDB_ASSIGN_OR_RETURN(const int64_t n_step, CountIn(ctx->input(2), "n_step", 1));
    TDB_ASSIGN_OR_RETURN(const double discount, ScalarIn<double>(ctx->input(3), "discount"));
    for (int64_t depth : stacks_) TDB_RETURN_IF_ERROR(CheckRows(n, depth, "stack"));

    TDB_ASSIGN_OR_RETURN(const auto step, resource.AllocateColumns(ctx, {n}, 0, stacks_));
    TDB_ASSIGN_OR_RETURN(const auto next, resource.AllocateColumns(ctx, {n}, fields, stacks_));
    TDB_ASSIGN_OR_RETURN(const Drawn drawn, PrepareDrawn(ctx, 4, n));
    tf::TensorShape reward_shape({n});
    TDB_RETURN_IF_ERROR(reward_shape.AppendShapeWithStatus(options.shapes[reward_column_]));
    tf::Tensor *rewards = nullptr, *discounts = nullptr;
    TDB_RETURN_IF_ERROR(ctx->allocate_output(2 * fields, reward_shape, &rewards));
    TDB_RETURN_IF_ERROR(ctx->allocate_output(2 * fields + 1, {n}, &discounts));

    const Discounting discounting{discount, static_cast<size_t>(reward_column_),
                                  ReaderOf(options.dtypes[reward_column_])};
    const TransitionOutputs outputs{step,
                                    next,
                                    rewards->data(),
                                    discounts->data(),
                                    rewards->dtype() == tf::DT_DOUBLE,
                                    &SharedExecutor()};
    return buffer->SampleTransitions({n_step, stacks_}, discounting, outputs, drawn);
  }

  std::vector<int64_t> stacks_;
  int64_t reward_column_ = 0;
};

REGISTER_BUFFER_KERNEL(AddStep, kAdds);
REGISTER_BUFFER_KERNEL(AddSteps, kAdds);
REGISTER_BUFFER_KERNEL(EndEpisodes, kChanges);
REGISTER_BUFFER_KERNEL(CountTransitions, kUngated);
REGISTER_BUFFER_KERNEL(ReadEpisodes, kUngated);
REGISTER_BUFFER_CLASS("CountWindows", WindowKernel<CountWindows, Access::kUngated>);
REGISTER_BUFFER_CLASS("SampleWindows", WindowKernel<DrawWindows, Access::kDraws>);
REGISTER_BUFFER_CLASS("DrawWindows", WindowKernel<DrawWindows, Access::kDraws>);
REGISTER_BUFFER_CLASS("DrawTransitions", DrawTransitionsKernel);

}  // namespace
}  // namespace tf_databuf::buffers
