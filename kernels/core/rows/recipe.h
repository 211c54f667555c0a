// A view, from the JSON that tf_databuf/views/rows.py makes of it.

#ifndef KERNELS_CORE_ROWS_RECIPE_H_
#define KERNELS_CORE_ROWS_RECIPE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/json.h"
#include "kernels/core/rows/row_source.h"

namespace tf_databuf {

// What a recipe refers to by number, because JSON is no place for it.
struct Attachments {
  std::vector<std::string> folders;
  std::vector<absl::Span<const int64_t>> arrays;
  std::shared_ptr<const void> owner;  // Of the arrays' memory.
  std::function<std::shared_ptr<OpenTables>(const std::string& folder)> open_tables_for;
};

// Opens no file. Anything that is no such recipe is InvalidArgument.
absl::StatusOr<RowSource> SourceFrom(const Json::Value& recipe, Schema schema,
                                     const Attachments& attachments);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_RECIPE_H_
