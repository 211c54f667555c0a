#include "kernels/core/snapshot/metadata.h"

#include <algorithm>
#include <limits>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "kernels/core/crc32c.h"
#include "kernels/core/format_version.h"
#include "kernels/core/json_fields.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr char kFormatName[] = "tf_databuf.snapshot";
constexpr int64_t kMaxBytes = int64_t{1} << 60;

// The first line holds the checksum of the others.
std::string FirstLine(absl::string_view others) {
  return absl::StrCat("{\"crc32c\": \"", absl::Hex(Crc32c(others), absl::kZeroPad8), "\",\n");
}

bool ChecksumHolds(std::string text) {
  // Version control may have given the file Windows line ends.
  text.erase(std::remove(text.begin(), text.end(), '\r'), text.end());
  const size_t split = text.find('\n') + 1;
  return text.compare(0, split, FirstLine(absl::string_view(text).substr(split))) == 0;
}

template <typename Item, typename Convert>
Json::Value ToArray(const std::vector<Item>& items, Convert convert) {
  Json::Value array(Json::arrayValue);
  for (const Item& item : items) array.append(convert(item));
  return array;
}

template <typename Item>
Json::Value ToArray(const std::vector<Item>& items) {
  return ToArray(items, [](const Item& item) { return Json::Value(item); });
}

Json::Value ColumnToJson(const Column& column) {
  Json::Value json;
  json["name"] = column.name;
  json["dtype"] = column.dtype;
  json["width"] = column.width;
  json["shape"] = column.shape ? ToArray(*column.shape) : Json::Value();
  return json;
}

Json::Value SegmentToJson(const Segment& segment) {
  Json::Value json;
  json["run"] = segment.run;
  json["rows"] = segment.rows;
  json["index_size"] = segment.index_size;
  json["index_crc32c"] = segment.index_crc;
  if (segment.page_bytes != kWholeChunks) json["page_bytes"] = segment.page_bytes;
  json["files"] = ToArray(segment.files, [](const SegmentFile& file) {
    Json::Value entry;
    entry["name"] = file.name;
    entry["size"] = file.size;
    entry["shard"] = file.shard;
    return entry;
  });
  return json;
}

std::set<std::string> FeaturesIn(const Json::Value& json) {
  std::set<std::string> features;
  for (const Json::Value& feature : Member(json, "features")) {
    features.insert(AsString(feature).value_or("?"));
  }
  return features;
}

absl::Status CheckFeatures(absl::string_view what, const Json::Value& json) {
  for (const std::string& feature : FeaturesIn(json)) {
    if (feature == kPagesFeature || feature == kDictionaryFeature) continue;
    return absl::UnimplementedError(
        absl::StrCat(what, " needs the feature \"", absl::CHexEscape(feature.substr(0, 100)),
                     "\", so a newer tf_databuf wrote it. Upgrade tf_databuf."));
  }
  return absl::OkStatus();
}

std::string IdentityOf(const Contents& contents, uint32_t digest) {
  return absl::StrCat(contents.rows, "-", contents.bytes, "-", absl::Hex(digest, absl::kZeroPad8));
}

class Parser : JsonFields {
 public:
  absl::StatusOr<Metadata> Parse(const Json::Value& json) {
    Metadata metadata;
    metadata.finished = Member(json, "finished") == Json::Value(true);
    metadata.created_micros = Integer(json, "created_micros", 0, kMaxBytes);
    metadata.element_spec = Member(json, "element_spec");
    metadata.ingredients = Member(json, "ingredients");
    metadata.labels = Member(json, "labels");
    for (const Json::Value& run : Array(json, "runs")) metadata.runs.push_back(Path(run, 1));
    Require(!metadata.runs.empty(), "runs");
    if (json.isMember("staged_run")) metadata.staged_run = Path(json["staged_run"], 1);

    std::vector<Column> columns;
    for (const Json::Value& column : Array(json, "columns")) columns.push_back(ParseColumn(column));
    absl::StatusOr<Schema> schema = Schema::Create(std::move(columns));
    Require(schema.ok(), "columns");
    metadata.schema = std::move(schema).value_or(Schema());
    metadata.contents = ParseContents(json);

    if (!invalid().empty()) return absl::DataLossError(absl::StrCat("has an invalid ", invalid()));
    return metadata;
  }

 private:
  Column ParseColumn(const Json::Value& json) {
    Column column{AsString(Member(json, "name")).value_or(""),
                  AsString(Member(json, "dtype")).value_or(""),
                  static_cast<int>(Integer(json, "width", 0, 16))};
    if (!Member(json, "shape").isNull()) column.shape = Integers(json, "shape");
    return column;
  }

  Contents ParseContents(const Json::Value& json) {
    Contents contents;
    contents.rows = Integer(json, "rows", 0, kMaxRows);
    contents.bytes = Integer(json, "bytes", 0, kMaxBytes);
    contents.digest = Crc(json, "digest");
    if (json.isMember("former_digest")) contents.former_digest = Crc(json, "former_digest");
    contents.features = FeaturesIn(json);
    contents.shards = Integers(json, "shards");
    Require(contents.shards.size() <= kMaxShards, "shards");
    int64_t rows_left = contents.rows;
    for (const Json::Value& entry : Array(json, "segments")) {
      contents.segments.push_back(ParseSegment(entry, rows_left, contents.shards.size()));
      rows_left -= contents.segments.back().rows;
    }
    Require(rows_left == 0, "rows");
    return contents;
  }

  Segment ParseSegment(const Json::Value& json, int64_t max_rows, int64_t num_shards) {
    Segment segment;
    segment.run = Path(Member(json, "run"), 1);
    segment.rows = Integer(json, "rows", 1, max_rows);
    for (const Json::Value& file : Array(json, "files")) {
      segment.files.push_back({Path(Member(file, "name"), 2), Integer(file, "size", 0, kMaxBytes),
                               static_cast<int>(Integer(file, "shard", 0, num_shards - 1))});
    }
    const int64_t room = segment.files.empty() ? 0 : segment.files[0].size;
    segment.index_size = Integer(json, "index_size", 1, std::min(room, kMaxIndexBytes));
    segment.index_crc = Crc(json, "index_crc32c");
    if (!Member(json, "page_bytes").isNull()) {
      segment.page_bytes = std::max<int64_t>(Integer(json, "page_bytes", 1, kMaxBytes), 1);
    }
    return segment;
  }

  // A relative path of at most `max_depth` names that stays below its folder.
  std::string Path(const Json::Value& json, size_t max_depth) {
    const std::string path = AsString(json).value_or("");
    const std::vector<absl::string_view> names = absl::StrSplit(path, '/');
    const auto plain = [](absl::string_view name) {
      return !name.empty() && name[0] != '.' && name.find('\0') == name.npos;
    };
    Require(names.size() <= max_depth && std::all_of(names.begin(), names.end(), plain), "name");
    return path;
  }

  uint32_t Crc(const Json::Value& json, const char* name) {
    return Integer(json, name, 0, std::numeric_limits<uint32_t>::max());
  }
};

}  // namespace

std::string Metadata::Identity() const { return IdentityOf(contents, contents.digest); }

std::string Metadata::FormerIdentity() const {
  return IdentityOf(contents, contents.former_digest.value_or(contents.digest));
}

bool Metadata::Keeps(absl::string_view run) const {
  return finished && (run == staged_run || std::count(runs.begin(), runs.end(), run) > 0);
}

std::string FormatMetadata(const Metadata& metadata) {
  Json::Value json;
  json["format"] = kFormatName;
  json["version"] = kFormatVersion;
  json["finished"] = metadata.finished;
  json["created_micros"] = metadata.created_micros;
  json["runs"] = ToArray(metadata.runs);
  if (!metadata.staged_run.empty()) json["staged_run"] = metadata.staged_run;
  json["columns"] = ToArray(metadata.schema.columns(), ColumnToJson);
  json["element_spec"] = metadata.element_spec;
  json["ingredients"] = metadata.ingredients;
  json["rows"] = metadata.contents.rows;
  json["bytes"] = metadata.contents.bytes;
  json["digest"] = metadata.contents.digest;
  if (metadata.contents.former_digest) json["former_digest"] = *metadata.contents.former_digest;
  if (!metadata.labels.empty()) json["labels"] = metadata.labels;
  const std::set<std::string>& features = metadata.contents.features;
  json["features"] = ToArray(std::vector<std::string>(features.begin(), features.end()));
  json["shards"] = ToArray(metadata.contents.shards);
  json["segments"] = ToArray(metadata.contents.segments, SegmentToJson);
  const std::string text = FormatJson(json, /*indent=*/true) + "\n";
  const absl::string_view others = absl::string_view(text).substr(text.find('\n') + 1);
  return absl::StrCat(FirstLine(others), others);
}

absl::StatusOr<Metadata> ParseMetadata(absl::string_view text, absl::string_view what) {
  const auto damaged = [what](auto... problem) {
    return absl::DataLossError(absl::StrCat(what, " ", problem...));
  };
  const absl::StatusOr<Json::Value> json = ParseJson(text);
  if (!json.ok()) return damaged("cannot be read: ", json.status().message());
  const int64_t version = AsInteger(Member(*json, "version")).value_or(0);
  if (AsString(Member(*json, "format")) != kFormatName || version < 1) {
    return damaged("is not the metadata of a tf_databuf snapshot");
  }
  TDB_RETURN_IF_ERROR(CheckFormatVersion(what, version, kFormatVersion));
  if (!ChecksumHolds(std::string(text))) return damaged("fails its checksum");
  TDB_RETURN_IF_ERROR(CheckFeatures(what, *json));
  absl::StatusOr<Metadata> metadata = Parser().Parse(*json);
  if (!metadata.ok()) return damaged(metadata.status().message());
  return metadata;
}

absl::StatusOr<std::optional<Metadata>> ReadMetadata(FileSystem& files, const std::string& folder,
                                                     absl::string_view name) {
  const absl::StatusOr<std::string> text =
      ReadFile(files, JoinPath(folder, name), kMaxMetadataBytes);
  if (absl::IsNotFound(text.status())) return std::nullopt;
  TDB_RETURN_IF_ERROR(text.status());

  absl::StatusOr<Metadata> metadata = ParseMetadata(*text, name);
  if (!metadata.ok()) {
    const absl::string_view problem = metadata.status().message();
    if (absl::IsDataLoss(metadata.status())) return DamageError(folder, problem);
    return absl::Status(metadata.status().code(), absl::StrCat("Snapshot ", folder, ": ", problem));
  }
  if (!metadata->staged_run.empty()) {
    TDB_ASSIGN_OR_RETURN(const bool staged, Exists(files, JoinPath(folder, metadata->staged_run)));
    for (Segment& segment : metadata->contents.segments) {
      if (staged) segment.run = metadata->staged_run;
    }
  }
  return *std::move(metadata);
}

absl::Status DamageError(absl::string_view folder, absl::string_view problem) {
  return absl::DataLossError(absl::StrCat("Snapshot ", folder, ": ", problem,
                                          ". Delete the snapshot to have it written again."));
}

absl::Status CutShortError(absl::string_view folder, absl::string_view file) {
  return DamageError(folder,
                     absl::StrCat(file, " was cut short, or its disk failed, while it was read"));
}

}  // namespace tf_databuf
