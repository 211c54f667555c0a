#include "kernels/reading/instructions.h"

#include <algorithm>
#include <utility>

#include "kernels/core/json_fields.h"
#include "kernels/core/plans/row_order.h"
#include "kernels/core/status.h"
#include "kernels/reading/planning.h"

namespace tf_databuf {
namespace {

constexpr char kSubject[] = "A reader's plan";

class ReadingParser : JsonFields {
 public:
  explicit ReadingParser(std::shared_ptr<const RowSource> source) {
    reading_.source = std::move(source);
  }

  absl::StatusOr<Reading> Parse(const Json::Value& json) && {
    const int64_t batch_size = Integer(json, "batch_size");
    reading_.is_batched = batch_size != 0;
    reading_.with_seeds = Flag(json, "with_seeds");
    reading_.with_indices = Flag(json, "with_indices");
    reading_.with_sources = Flag(json, "with_sources");
    const Batching batching{reading_.is_batched ? batch_size : 1, Flag(json, "drop_remainder"),
                            Integer(json, "shard_index"), Integer(json, "num_shards")};
    const std::vector<OutputColumn> outputs =
        OutputsOf(Integers<int>(json, "columns"), Integers<int>(json, "flat_columns"),
                  reading_.is_batched || !Member(json, "packed_columns").isNull());
    TDB_RETURN_IF_ERROR(Check(kSubject));
    TDB_RETURN_IF_ERROR(batching.Validate());
    TDB_ASSIGN_OR_RETURN(reading_.gatherer, Gatherer::Create(reading_.source->schema, outputs));
    TDB_ASSIGN_OR_RETURN(reading_.plan, ParsePlan(Member(json, "order"), batching));
    if (length_ > 0) TDB_RETURN_IF_ERROR(ParsePacker(json));
    return std::move(reading_);
  }

 private:
  absl::StatusOr<std::shared_ptr<const Plan>> ParsePlan(const Json::Value& json,
                                                        const Batching& batching) {
    const std::string kind = Text(json, "kind");
    if (kind == "buckets") return ParseBuckets(json, batching);
    TDB_ASSIGN_OR_RETURN(std::shared_ptr<const Order> order,
                         kind == "mixture" ? ParseMixture(json) : ParseOrder(json, 0, 1));
    return InBatches(std::move(order), batching, reading_.is_batched);
  }

  Ordering ParseOrdering(const Json::Value& json, int64_t first_row) {
    return {Text(json, "name"),
            Integer(json, "rows", 0, reading_.source->rows() - first_row),
            Integer(json, "bytes", 0, int64_t{1} << 62),
            Flag(json, "shuffle"),
            Integer(json, "seed"),
            Integer(json, "shuffle_window", 0),
            reading_.with_seeds};
  }

  absl::StatusOr<std::shared_ptr<const Plan>> ParseBuckets(const Json::Value& json,
                                                           const Batching& batching) {
    const Ordering ordering = ParseOrdering(json, 0);
    const BucketOptions options{Integers<int>(json, "by"), Integer(json, "batch_tokens"),
                                Integers(json, "boundaries"), Flag(json, "drop_long")};
    Require(reading_.is_batched && !reading_.with_seeds, "kind");
    TDB_RETURN_IF_ERROR(Check(kSubject));
    reading_.measured = options.columns;
    return PlanBuckets(reading_.source, ordering, options, batching);
  }

  // One of this many that share a reader's cache.
  absl::StatusOr<std::shared_ptr<const Order>> ParseOrder(const Json::Value& json,
                                                          int64_t first_row, int64_t sources) {
    Ordering ordering = ParseOrdering(json, first_row);
    ordering.lookahead_bytes /= sources;
    const std::string kind = Text(json, "kind");
    Require(kind == "rows" || kind == "packed", "kind");
    std::vector<std::string>& endings = endings_.emplace_back();
    TDB_RETURN_IF_ERROR(Check(kSubject));
    if (kind == "rows") {
      has_whole_rows_ = true;
      return RowOrder(std::move(ordering));
    }
    PackOptions options{static_cast<int>(Integer(json, "by", 0, kMaxColumns)),
                        {},
                        Integer(json, "length", 1, PackOptions::kMaxLength),
                        Flag(json, "has_eos"),
                        Flag(json, "split"),
                        static_cast<PackOptions::TooLong>(Integer(json, "too_long", 0, 2))};
    Require(length_ == 0 || length_ == options.length, "length");
    for (const Json::Value& other : Array(json, "alongside")) {
      options.alongside.emplace_back(Integer(other, "column", 0, kMaxColumns), Text(other, "name"));
    }
    for (const Json::Value& ending : Array(json, "endings")) {
      const std::vector<uint8_t> bytes = Integers<uint8_t>(ending, "bytes");
      endings.emplace_back(bytes.begin(), bytes.end());
    }
    TDB_RETURN_IF_ERROR(Check(kSubject));
    length_ = options.length;
    std::vector<int>& measured = reading_.measured;
    if (std::count(measured.begin(), measured.end(), options.column) == 0)
      measured.push_back(options.column);
    return PlanPacking(reading_.source, first_row, ordering, options);
  }

  absl::StatusOr<std::shared_ptr<const Order>> ParseMixture(const Json::Value& json) {
    std::vector<MixedSource> sources;
    reading_.parts.clear();
    const Json::Value& listed = Array(json, "sources");
    for (const Json::Value& each : listed) {
      const int64_t first_row = Integer(each, "first_row", 0, reading_.source->rows());
      reading_.parts.push_back(
          {first_row, static_cast<int32_t>(Integer(each, "label", 0, listed.size()))});
      const std::string name = Text(each, "source");
      absl::StatusOr<std::shared_ptr<const Order>> order =
          ParseOrder(each, first_row, listed.size());
      if (!order.ok())
        return absl::Status(order.status().code(),
                            absl::StrCat("Source \"", name, "\": ", order.status().message()));
      sources.push_back({name, *std::move(order), first_row});
    }
    const int64_t size = Integer(json, "num_rows", 0, kMaxRows);
    const Ordering ordering{"", 0, 0, Flag(json, "shuffle"), Integer(json, "seed")};
    TDB_RETURN_IF_ERROR(Check(kSubject));
    TDB_ASSIGN_OR_RETURN(Schedule schedule, ScheduleFrom(json));
    return MixtureOrder(std::move(sources), std::move(schedule), size, ordering.Describe());
  }

  absl::Status ParsePacker(const Json::Value& json) {
    std::vector<int> outputs = Integers<int>(json, "packed_columns");
    for (std::vector<std::string>& endings : endings_) endings.resize(outputs.size());
    TDB_ASSIGN_OR_RETURN(
        reading_.packer,
        Packer::Create(reading_.source->schema, std::move(outputs), length_, std::move(endings_)));
    Require(!has_whole_rows_ || reading_.gatherer.dtypes() == reading_.packer->dtypes(), "columns");
    return Check(kSubject);
  }

  Reading reading_;
  int64_t length_ = 0;  // Of packed rows, if there are any.
  bool has_whole_rows_ = false;
  Packer::Endings endings_;
};

}  // namespace

absl::StatusOr<Reading> ReadingFrom(const Json::Value& instructions,
                                    std::shared_ptr<const RowSource> source) {
  return ReadingParser(std::move(source)).Parse(instructions);
}

absl::StatusOr<Schedule> ScheduleFrom(const Json::Value& mixture) {
  JsonFields fields;
  Schedule schedule;
  for (const Json::Value& stage : fields.Array(mixture, "stages")) {
    schedule.stages.push_back({fields.Integer(stage, "start"), fields.Integers(stage, "weights")});
    schedule.texts.push_back(fields.Text(stage, "text"));
  }
  TDB_RETURN_IF_ERROR(fields.Check(kSubject));
  return schedule;
}

}  // namespace tf_databuf
