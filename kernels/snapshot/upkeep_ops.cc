// The ops behind the tf-databuf command. Each answers in JSON.

#include <set>
#include <string>
#include <vector>

#include "kernels/core/key/difference.h"
#include "kernels/core/snapshot/garbage.h"
#include "kernels/core/snapshot/metadata.h"
#include "kernels/core/snapshot/segment_reader.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "kernels/snapshot/function_op.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_databuf {
namespace {

namespace tf = ::tensorflow;
using tf::data::ParseScalarArgument;

REGISTER_OP("DatabufDescribeStorage")
    .Input("folder: string")
    .Output("answer: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("A finished snapshot's columns, with their stored bytes and codecs, and its sources.");

REGISTER_OP("DatabufCompareSnapshots")
    .Input("folder: string")
    .Input("other_folder: string")
    .Output("answer: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("How the key of the snapshot in `other_folder` differs from that in `folder`.");

REGISTER_OP("DatabufCollectGarbage")
    .Input("folder: string")
    .Input("expiry_micros: int64")
    .Input("dry_run: bool")
    .Output("answer: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Calls CollectGarbage(), and lists the runs that it gives.");

REGISTER_OP("DatabufLabelSnapshot")
    .Input("folder: string")
    .Input("labels: string")
    .Output("answer: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("Sets those labels of a finished snapshot that the JSON has, and gives all.");

const char* NameOf(Codec codec) {
  switch (codec) {
    case Codec::kRaw:
      return "raw";
    case Codec::kSnappy:
      return "snappy";
    case Codec::kZlib:
      return "zlib";
    case Codec::kSnappyRows:
      return "snappy by row";
    case Codec::kCodes:
    case Codec::kDictionary:
      return "dictionary";
  }
  return "unknown";
}

const char* NameOf(RunState state) {
  switch (state) {
    case RunState::kFinished:
      return "finished";
    case RunState::kLive:
      return "live";
    case RunState::kSaved:
      return "saved";
    case RunState::kLost:
      return "lost";
    case RunState::kDead:
      return "dead";
  }
  return "unknown";
}

absl::StatusOr<Metadata> FinishedMetadata(const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(auto metadata, ReadMetadata(FileSystemFor(folder), folder));
  if (metadata && metadata->finished) return *std::move(metadata);
  return absl::NotFoundError(absl::StrCat("There is no finished snapshot in ", folder, "."));
}

struct ColumnStorage {
  void Add(const Schema& schema, int column, const Index& index) {
    for (int block = 0; block < index.num_blocks(); ++block) {
      for (const Stream stream : {kShapes, kRowEnds, kStringEnds, kValues}) {
        if (schema.chunk(column, stream) < 0) continue;
        const ChunkInfo chunk = index.chunk(block, schema.chunk(column, stream));
        bytes += chunk.size;
        if (stream != kValues) continue;
        const bool narrowed = chunk.width < schema.width(column, stream);
        if (narrowed) codecs.insert("narrowed");
        if (!narrowed || chunk.codec != Codec::kRaw) codecs.insert(NameOf(chunk.codec));
      }
    }
  }

  uint64_t bytes = 0;
  std::set<std::string> codecs;
};

absl::StatusOr<Json::Value> DescribeStorage(tf::OpKernelContext* ctx, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const Metadata metadata, FinishedMetadata(folder));
  const Schema& schema = metadata.schema;
  std::vector<ColumnStorage> stored(schema.size());
  for (const Segment& segment : metadata.contents.segments) {
    TDB_ASSIGN_OR_RETURN(const auto reader,
                         SegmentReader::Open(FileSystemFor(folder), folder, schema, segment));
    for (int i = 0; i < schema.size(); ++i) stored[i].Add(schema, i, reader->index());
  }

  Json::Value answer;
  for (int i = 0; i < schema.size(); ++i) {
    Json::Value& column = answer["columns"][i];
    column["name"] = schema[i].name;
    column["dtype"] = schema[i].dtype;
    column["shape"] = schema[i].shape ? FormatShape(*schema[i].shape) : "any";
    column["bytes"] = stored[i].bytes;
    column["codecs"] = Json::Value(Json::arrayValue);
    for (const std::string& codec : stored[i].codecs) column["codecs"].append(codec);
  }
  Json::Value& sources = answer["sources"] = Json::Value(Json::objectValue);
  const Ingredients ingredients = Ingredients::FromJson(metadata.ingredients);
  for (const auto& [name, file] : ingredients.sources.value_or(SourceFiles())) {
    sources[name] = file.size;
  }
  for (const auto& [name, file] : ingredients.found.value_or(FoundSources()).files) {
    if (!file.digest.empty()) sources[name] = file.size;
  }
  return answer;
}

absl::StatusOr<Json::Value> CompareSnapshots(tf::OpKernelContext* ctx, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const std::string other_folder, StringArgument(ctx, "other_folder"));
  TDB_ASSIGN_OR_RETURN(const Metadata first, FinishedMetadata(folder));
  TDB_ASSIGN_OR_RETURN(const Metadata second, FinishedMetadata(other_folder));
  Json::Value answer;
  answer["difference"] = DescribeDifference(first.ingredients, second.ingredients);
  answer["same_rows"] = first.Identity() == second.Identity();
  return answer;
}

absl::StatusOr<Json::Value> Label(tf::OpKernelContext* ctx, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const Json::Value labels, JsonArgument(ctx, "labels"));
  FileSystem& files = FileSystemFor(folder);
  TDB_ASSIGN_OR_RETURN(const auto lock, files.Lock(folder, LockMode::kExclusive));
  TDB_ASSIGN_OR_RETURN(Metadata metadata, FinishedMetadata(folder));
  UpdateJson(labels, /*replace=*/true, metadata.labels);
  TDB_RETURN_IF_ERROR(
      Publish(files, JoinPath(folder, kMetadataName), FormatMetadata(metadata), /*replace=*/true));
  return metadata.labels;
}

absl::StatusOr<Json::Value> Collect(tf::OpKernelContext* ctx, const std::string& folder) {
  int64_t expiry_micros = 0;
  bool dry_run = false;
  TDB_RETURN_IF_ERROR(ParseScalarArgument(ctx, "expiry_micros", &expiry_micros));
  TDB_RETURN_IF_ERROR(ParseScalarArgument(ctx, "dry_run", &dry_run));
  if (expiry_micros < 0) return absl::InvalidArgumentError("expiry_micros cannot be negative.");
  TDB_ASSIGN_OR_RETURN(const std::vector<RunInfo> runs,
                       CollectGarbage(FileSystemFor(folder), folder, expiry_micros, dry_run));
  Json::Value answer(Json::arrayValue);
  for (const RunInfo& run : runs) {
    Json::Value& entry = answer.append(Json::Value());
    entry["run"] = run.name;
    entry["state"] = NameOf(run.state);
    entry["bytes"] = run.bytes;
  }
  return answer;
}

REGISTER_KERNEL_BUILDER(Name("DatabufDescribeStorage").Device(tf::DEVICE_CPU),
                        FolderOp<DescribeStorage>);
REGISTER_KERNEL_BUILDER(Name("DatabufCompareSnapshots").Device(tf::DEVICE_CPU),
                        FolderOp<CompareSnapshots>);
REGISTER_KERNEL_BUILDER(Name("DatabufLabelSnapshot").Device(tf::DEVICE_CPU), FolderOp<Label>);
REGISTER_KERNEL_BUILDER(Name("DatabufCollectGarbage").Device(tf::DEVICE_CPU), FolderOp<Collect>);

}  // namespace
}  // namespace tf_databuf
