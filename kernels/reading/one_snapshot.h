// What the ops share that take one stored snapshot, as their input `folder`.

#ifndef KERNELS_READING_ONE_SNAPSHOT_H_
#define KERNELS_READING_ONE_SNAPSHOT_H_

#include <initializer_list>
#include <memory>
#include <utility>

#include "kernels/core/rows/row_source.h"
#include "kernels/core/status.h"
#include "kernels/snapshot/environment.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tf_databuf {

inline absl::Status ParseIntegers(tensorflow::OpKernelContext* ctx,
                                  std::initializer_list<std::pair<const char*, int64_t*>> inputs) {
  for (const auto& [name, value] : inputs) {
    TDB_RETURN_IF_ERROR(tensorflow::data::ParseScalarArgument(ctx, name, value));
  }
  return absl::OkStatus();
}

// The rows in `folder`, which has to hold what the attribute `identity` says, unless that is empty.
// With a `stored_shard` other than -1, only those of that shard.
inline absl::StatusOr<std::shared_ptr<const RowSource>> SourceIn(tensorflow::OpKernelContext* ctx,
                                                                 const std::string& folder,
                                                                 const std::vector<int>& columns,
                                                                 int64_t stored_shard = -1) {
  std::string identity;
  TDB_RETURN_IF_ERROR(tensorflow::GetNodeAttr(ctx->op_kernel().def(), "identity", &identity));
  const std::shared_ptr<OpenTables> open_tables = OpenTablesFor(folder);
  TDB_ASSIGN_OR_RETURN(
      const std::shared_ptr<Table> table,
      open_tables->Open(folder, identity, {columns}, OpenTables::Check::kSomeFiles));
  TDB_ASSIGN_OR_RETURN(RowSource source,
                       stored_shard == -1 ? RowSource::Of(*table, open_tables)
                                          : RowSource::OfShard(*table, open_tables, stored_shard));
  return std::make_shared<const RowSource>(std::move(source));
}

}  // namespace tf_databuf

#endif  // KERNELS_READING_ONE_SNAPSHOT_H_
