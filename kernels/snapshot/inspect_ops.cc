// The ops behind Snapshot.open() and Snapshot.verify().

#include <algorithm>

#include "kernels/core/snapshot/open_tables.h"
#include "kernels/core/snapshot/runs.h"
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

REGISTER_OP("DatabufOpenSnapshot")
    .Input("folder: string")
    .Output("summary: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("JSON with a finished snapshot's identity, sizes, element_spec and labels.");

REGISTER_OP("DatabufVerifySegment")
    .Input("folder: string")
    .Input("identity: string")
    .Input("segment: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::NoOutputs)
    .Doc("Reads every byte of a segment anew, and fails unless all checksums hold.");

REGISTER_OP("DatabufBytesLoaded")
    .Output("bytes: int64")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape)
    .Doc("How many bytes of snapshots this process has loaded and checked.");

// The likeliest mistake is to name the folder above the snapshot.
absl::Status ExplainAbsence(FileSystem& files, const std::string& folder) {
  TDB_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  if (std::any_of(names.begin(), names.end(), IsRunName)) {
    return absl::DataLossError(absl::StrCat("Snapshot ", folder, " has no finished ", kMetadataName,
                                            ": it is still being written, its writer stopped, or "
                                            "the file was lost. Run its pipeline to write it."));
  }
  std::string message = absl::StrCat("There is no snapshot in ", folder, ".");
  for (const std::string& name : absl::MakeSpan(names).subspan(0, 100)) {
    if (!Exists(files, JoinPath(JoinPath(folder, name), kMetadataName)).value_or(false)) continue;
    absl::StrAppend(&message, " Snapshots are one level down, such as ", JoinPath(folder, name),
                    ".");
    break;
  }
  return absl::NotFoundError(message);
}

absl::StatusOr<Json::Value> Summarize(tf::OpKernelContext* ctx, const std::string& folder) {
  FileSystem& files = FileSystemFor(folder);
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  if (!metadata || !metadata->finished) return ExplainAbsence(files, folder);

  Json::Value summary;
  summary["identity"] = metadata->Identity();
  summary["former_identity"] = metadata->FormerIdentity();
  summary["labels"] = metadata->labels;
  summary["bytes"] = metadata->contents.bytes;
  summary["rows"] = metadata->contents.rows;
  summary["parts"] = static_cast<int64_t>(metadata->runs.size());
  summary["element_spec"] = metadata->element_spec;
  Json::Value& sizes = summary["segment_bytes"] = Json::Value(Json::arrayValue);
  for (const Segment& segment : metadata->contents.segments) {
    uint64_t bytes = 0;
    for (const SegmentFile& file : segment.files) bytes += file.size;
    sizes.append(bytes);
  }
  return summary;
}

absl::Status VerifySegment(tf::OpKernelContext* ctx) {
  TDB_ASSIGN_OR_RETURN(const std::string folder, StringArgument(ctx, "folder"));
  TDB_ASSIGN_OR_RETURN(const std::string identity, StringArgument(ctx, "identity"));
  int64_t number = 0;
  TDB_RETURN_IF_ERROR(tf::data::ParseScalarArgument(ctx, "segment", &number));
  FileSystem& files = FileSystemFor(folder);
  Executor& executor = ExecutorFor(folder);
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table,
                       OpenTablesFor(folder)->Open(folder, identity));
  const std::vector<Segment>& segments = table->metadata().contents.segments;
  if (number < 0 || number >= static_cast<int64_t>(segments.size())) {
    return absl::InvalidArgumentError(absl::StrCat("There is no segment ", number, "."));
  }
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<SegmentReader> reader,
                       SegmentReader::Open(files, folder, table->schema(), segments[number]));
  const std::vector<bool> all(table->schema().num_chunks(), true);
  const int blocks = reader->index().num_blocks();
  return ParallelFor(executor, blocks, blocks,
                     [&](int64_t block) { return reader->Load(block, all).status(); });
}

absl::Status CountBytesLoaded(tf::OpKernelContext* ctx) {
  ctx->set_output(0, tf::Tensor(BytesLoaded().load()));
  return absl::OkStatus();
}

REGISTER_KERNEL_BUILDER(Name("DatabufOpenSnapshot").Device(tf::DEVICE_CPU), FolderOp<Summarize>);
REGISTER_KERNEL_BUILDER(Name("DatabufVerifySegment").Device(tf::DEVICE_CPU),
                        FunctionOp<VerifySegment>);
REGISTER_KERNEL_BUILDER(Name("DatabufBytesLoaded").Device(tf::DEVICE_CPU),
                        FunctionOp<CountBytesLoaded>);

}  // namespace
}  // namespace tf_databuf
