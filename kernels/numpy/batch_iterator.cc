#include "kernels/numpy/batch_iterator.h"

#include <utility>

#include "kernels/core/format_version.h"
#include "kernels/core/json_fields.h"
#include "kernels/core/status.h"
#include "kernels/numpy/batch_memory.h"
#include "kernels/reading/cursor.h"

namespace tf_databuf {
namespace {

constexpr int kStateVersion = 1;
constexpr char kState[] = "The state";

// What the thread works with.
struct Walk {
  Walk(std::shared_ptr<const EpochDataset> dataset, EpochDataset::Bookmark bookmark)
      : reader(std::move(dataset)), cursor(*reader, bookmark, Retries("")) {}

  std::shared_ptr<const BatchIterator::Outcome> Read() {
    const auto outcome = std::make_shared<BatchIterator::Outcome>();
    const absl::StatusOr<bool> produced = cursor.Next(BatchAllocator(), &outcome->tensors);
    outcome->status = produced.value_or(true) ? produced.status() : absl::OutOfRangeError("");
    outcome->pauses = !outcome->status.ok();
    outcome->after = cursor.bookmark();
    for (const tensorflow::Tensor& tensor : outcome->tensors) outcome->bytes += tensor.TotalBytes();
    return outcome;
  }

  const std::shared_ptr<const EpochDataset> reader;
  EpochDataset::Cursor cursor;
};

}  // namespace

BatchIterator::BatchIterator(const EpochDataset& reader)
    : reader_(&reader, [](const EpochDataset* held) { held->Unref(); }), at_(reader.start()) {
  reader.Ref();
}

absl::StatusOr<std::shared_ptr<const BatchIterator::Outcome>> BatchIterator::Peek(int64_t taken) {
  TDB_RETURN_IF_ERROR(owner_.CheckMayChange("iterator"));
  if (!ahead_) Begin();
  CatchUp(taken);
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<const ReadAhead::Item> item, ahead_->Find(taken));
  auto outcome = std::static_pointer_cast<const Outcome>(item);
  if (outcome != nullptr) reader_->NoteProgress(offered_ = outcome->after);
  return outcome;
}

std::string BatchIterator::State(int64_t taken) {
  CatchUp(taken);
  Json::Value state;
  state["format_version"] = kStateVersion;
  state["order"] = reader_->reading().plan->Describe(at_.position);
  state["epoch"] = Json::Int64{at_.epoch};
  state["epochs_done"] = Json::Int64{at_.epochs_done};
  state["position"] = Json::Int64{at_.position};
  state["next_epoch"] = Json::Int64{reader_->next_epoch()};
  return FormatJson(state);
}

absl::Status BatchIterator::Restore(absl::string_view state) {
  const Json::Value json = ParseJson(state).value_or(Json::Value());
  JsonFields fields;
  const int64_t version = fields.Integer(json, "format_version");
  TDB_RETURN_IF_ERROR(fields.Check(kState));
  TDB_RETURN_IF_ERROR(CheckFormatVersion(kState, version, kStateVersion));
  const std::string order = fields.Text(json, "order");
  const EpochDataset::Bookmark bookmark{fields.Integer(json, "epoch"),
                                        fields.Integer(json, "epochs_done"),
                                        fields.Integer(json, "position")};
  const int64_t counter = fields.Integer(json, "next_epoch");
  TDB_RETURN_IF_ERROR(fields.Check(kState));
  TDB_RETURN_IF_ERROR(reader_->CheckSaved(kState, order, bookmark, counter));
  at_ = bookmark;
  reader_->set_next_epoch(counter);
  return absl::OkStatus();
}

void BatchIterator::Begin() {
  const auto walk = std::make_shared<Walk>(reader_, at_);
  walk->cursor.Begin();
  at_ = walk->cursor.bookmark();
  ahead_.emplace([walk] { return walk->Read(); });
}

void BatchIterator::CatchUp(int64_t taken) {
  if (taken <= taken_) return;
  taken_ = taken;
  at_ = offered_;
}

}  // namespace tf_databuf
