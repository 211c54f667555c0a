#include "kernels/core/rows/recipe.h"

#include <utility>

#include "kernels/core/json_fields.h"
#include "kernels/core/key/digest.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

class RecipeParser : JsonFields {
 public:
  RecipeParser(Schema schema, const Attachments& attachments) : attachments_(attachments) {
    source_.schema = std::move(schema);
  }

  absl::StatusOr<RowSource> Parse(const Json::Value& recipe) && {
    source_.name = Text(recipe, "name");
    source_.identity = Text(recipe, "identity");
    source_.former_identity = Text(recipe, "former_identity");
    source_.bytes = Integer(recipe, "bytes", 0);
    TDB_RETURN_IF_ERROR(ParseTables(recipe));
    TDB_ASSIGN_OR_RETURN(source_.arrangement, ParseRows(Member(recipe, "rows")));
    source_.strands.resize(source_.schema.size());
    source_.arrangement->Separate(&source_.strands);
    return std::move(source_);
  }

 private:
  absl::Status Check() const { return JsonFields::Check("A view's recipe"); }

  absl::Status ParseTables(const Json::Value& recipe) {
    std::vector<std::vector<int>> maps;
    for (const Json::Value& map : Array(recipe, "maps")) maps.push_back(ByColumn(map, "columns"));
    const Json::Value& tables = Array(recipe, "tables");
    Require(!tables.empty() && tables.size() == attachments_.folders.size(), "tables");
    Digest folders;
    for (const Json::Value& table : tables) {
      const int64_t map = Integer(table, "map", 0, static_cast<int64_t>(maps.size()) - 1);
      const int64_t rows = Integer(table, "rows", 0, kMaxRows);
      const std::string identity = Text(table, "identity");
      TDB_RETURN_IF_ERROR(Check());
      const std::string& folder = attachments_.folders[source_.tables.size()];
      source_.tables.push_back(
          {RowSource::AmongOpenTables(attachments_.open_tables_for(folder), folder, identity), rows,
           maps[map]});
      folders.Add(folder);
    }
    // The parts of a split then share their tables too, and check each block once.
    if (tables.size() > 1) source_.cache_name = folders.Hex();
    return Check();
  }

  // The depth of the JSON limits this recursion.
  absl::StatusOr<Arranged> ParseRows(const Json::Value& json) {
    if (const Json::Value& inner = Member(json, "of"); !inner.isNull()) {
      TDB_ASSIGN_OR_RETURN(Arranged source, ParseRows(inner));
      TDB_ASSIGN_OR_RETURN(std::unique_ptr<Pick> pick, ParsePick(json, source->rows()));
      TDB_RETURN_IF_ERROR(Check());
      return Picked(std::move(source), std::move(pick));
    }
    if (Member(json, "parts").isNull()) {
      const int64_t table = Integer(json, "table", 0, source_.tables.size() - 1);
      TDB_RETURN_IF_ERROR(Check());
      return WholeTable(table, source_.tables[table].rows);
    }
    std::vector<Arranged> parts;
    for (const Json::Value& part : Array(json, "parts")) {
      TDB_ASSIGN_OR_RETURN(parts.emplace_back(), ParseRows(part));
    }
    const bool are_members = Member(json, "side_of").isNull();
    std::vector<int> side_of = are_members ? std::vector<int>() : ByColumn(json, "side_of");
    TDB_RETURN_IF_ERROR(Check());
    return are_members ? Concatenated(std::move(parts))
                       : SideBySide(std::move(parts), std::move(side_of));
  }

  absl::StatusOr<std::unique_ptr<Pick>> ParsePick(const Json::Value& json, int64_t total) {
    const std::string kind = Text(json, "pick");
    if (kind == "range")
      return PickRange(Integer(json, "first"), Integer(json, "step"), Integer(json, "count"));
    if (kind == "sample") {
      return PickSample(total, Integer(json, "count"), Integer(json, "seed"),
                        Flag(json, "the_rest"));
    }
    Require(kind == "list" || kind == "mask", "pick");
    const int64_t number =
        Integer(json, "array", 0, static_cast<int64_t>(attachments_.arrays.size()) - 1);
    TDB_RETURN_IF_ERROR(Check());
    const absl::Span<const int64_t> array = attachments_.arrays[number];
    if (kind == "list") return PickList(array, Flag(json, "ascending"), attachments_.owner);
    return PickMask({reinterpret_cast<const uint64_t*>(array.data()), array.size()},
                    attachments_.owner);
  }

  std::vector<int> ByColumn(const Json::Value& json, const char* name) {
    std::vector<int> values = Integers<int>(json, name);
    Require(static_cast<int>(values.size()) == source_.schema.size(), name);
    return values;
  }

  const Attachments& attachments_;
  RowSource source_;
};

}  // namespace

absl::StatusOr<RowSource> SourceFrom(const Json::Value& recipe, Schema schema,
                                     const Attachments& attachments) {
  return RecipeParser(std::move(schema), attachments).Parse(recipe);
}

}  // namespace tf_databuf
