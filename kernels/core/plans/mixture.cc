#include "kernels/core/plans/mixture.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// A checkpoint has this much of a stage's weights, and a digest for the rest.
constexpr size_t kMaxTextBytes = 300;

std::string Shortened(const std::string& text) {
  return text.size() <= kMaxTextBytes ? text : text.substr(0, kMaxTextBytes) + "...";
}

class Mixture : public Order {
 public:
  Mixture(std::vector<MixedSource> sources, Schedule schedule, Shares shares, int64_t size,
          const std::string& manner)
      : sources_(std::move(sources)),
        schedule_(std::move(schedule)),
        shares_(std::move(shares)),
        size_(size) {
    std::vector<Digest> orders;
    for (const MixedSource& source : sources_)
      orders.push_back(Digest().Add(source.name).Add(source.order->Describe(0)));
    Digest past;
    for (const Shares::Stage& stage : schedule_.stages) {
      std::string shares_text;
      past.Add(stage.start);
      for (size_t i = 0; i < sources_.size(); ++i) {
        if (stage.weights[i] == 0) continue;
        past.Add(orders[i]).Add(stage.weights[i]);
        if (shares_text.size() > kMaxTextBytes) continue;
        absl::StrAppend(&shares_text, shares_text.empty() ? "" : ", ", sources_[i].name, " ",
                        100.0 * stage.weights[i] / Shares::kWhole, "%");
      }
      descriptions_.push_back(absl::StrCat("mixture ", past.Hex().substr(0, 16), " ", manner,
                                           ", with ", Shortened(shares_text), " from row ",
                                           stage.start));
    }
  }

  std::unique_ptr<Epoch> Open(int64_t epoch, const Batching&, ReadLengths lengths) const override {
    return std::make_unique<Items>(*this, epoch, std::move(lengths));
  }

  int64_t size() const override { return size_; }

  const std::string& Describe(int64_t position) const override {
    return position == 0 ? unbegun_ : descriptions_[shares_.StageOf(position - 1)];
  }

  std::string Remedy(int64_t position) const override {
    return absl::StrCat("The checkpoint is at row ", position,
                        ". The sources, the seed and the weights before that ",
                        "row have to stay as they were. If only the weights are new, keep the "
                        "earlier schedule and ",
                        "add the stage {", position, ": ",
                        schedule_.texts[shares_.StageOf(position)], "}.");
  }

  int64_t CacheBytes(const Batching&) const override {
    int64_t bytes = 0;
    for (const MixedSource& source : sources_)
      bytes = std::min(bytes + source.order->CacheBytes({}), int64_t{1} << 52);
    return bytes;
  }

 private:
  class Items : public Epoch {
   public:
    Items(const Mixture& mixture, int64_t epoch, ReadLengths lengths)
        : mixture_(mixture),
          first_epoch_(Mix(epoch) >> 2),
          lengths_(std::move(lengths)),
          open_(mixture.sources_.size()) {}

    absl::Status Take(Positions positions, BatchRows* step) override {
      for (int64_t i = 0; i < positions.count; ++i) {
        const auto [source, number] = mixture_.shares_.At(positions.first + i);
        TDB_RETURN_IF_ERROR(TakeFrom(source, number, step));
        step->sources.push_back(source);
      }
      return absl::OkStatus();
    }

   private:
    struct OpenEpoch {
      int64_t first = 0;  // How many items the source has given before it, and with it.
      int64_t end = 0;
      std::unique_ptr<Epoch> items;
    };

    absl::Status TakeFrom(int place, int64_t number, BatchRows* step) {
      const MixedSource& source = mixture_.sources_[place];
      OpenEpoch& open = open_[place];
      if (number < open.first || number >= open.end) {
        const int64_t size = source.order->size(), epoch = number / size;
        open = {epoch * size, (epoch + 1) * size,
                source.order->Open(first_epoch_ + epoch, {}, From(source.first_row, lengths_))};
      }
      const size_t rows = step->rows.size(), fragments = step->fragments.size(),
                   upcoming = step->upcoming.size();
      open.items->LookAhead(number - open.first, step);
      TDB_RETURN_IF_ERROR(open.items->Take({number - open.first, 1}, step));
      for (int64_t& row : absl::MakeSpan(step->rows).subspan(rows)) row += source.first_row;
      for (Fragment& each : absl::MakeSpan(step->fragments).subspan(fragments))
        each.row += source.first_row;
      for (RowRange& each : absl::MakeSpan(step->upcoming).subspan(upcoming))
        each.first += source.first_row;
      return absl::OkStatus();
    }

    const Mixture& mixture_;
    const int64_t first_epoch_;  // Of each source: 0 in epoch 0, and far from all others later.
    const ReadLengths lengths_;
    std::vector<OpenEpoch> open_;
  };

  const std::vector<MixedSource> sources_;
  const Schedule schedule_;
  const Shares shares_;
  const int64_t size_;
  const std::string unbegun_ = "a mixture";
  std::vector<std::string> descriptions_;  // By stage, of it and of those before it.
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Order>> MixtureOrder(std::vector<MixedSource> sources,
                                                          Schedule schedule, int64_t size,
                                                          const std::string& manner) {
  TDB_ASSIGN_OR_RETURN(Shares shares, Shares::Create(schedule.stages));
  if (schedule.stages[0].weights.size() != sources.size() ||
      schedule.texts.size() != schedule.stages.size()) {
    return absl::InvalidArgumentError("A mixture's schedule does not fit its sources.");
  }
  for (const MixedSource& source : sources) {
    if (source.order->size() > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("The source \"", source.name, "\" has no rows to mix."));
  }
  return std::make_shared<Mixture>(std::move(sources), std::move(schedule), std::move(shares), size,
                                   manner);
}

}  // namespace tf_databuf
