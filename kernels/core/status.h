// Early returns for absl::Status and absl::StatusOr, without TensorFlow's heavy headers.

#ifndef KERNELS_CORE_STATUS_H_
#define KERNELS_CORE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define TDB_RETURN_IF_ERROR(...)                                     \
  do {                                                               \
    if (absl::Status tdb_status = (__VA_ARGS__); !tdb_status.ok()) { \
      return tdb_status;                                             \
    }                                                                \
  } while (false)

#define TDB_CONCAT_TOKENS(a, b) a##b
#define TDB_CONCAT(a, b) TDB_CONCAT_TOKENS(a, b)

// Expands to several statements, so that `target` may be a declaration.
#define TDB_ASSIGN_OR_RETURN(target, ...)                \
  auto TDB_CONCAT(tdb_result, __LINE__) = (__VA_ARGS__); \
  if (!TDB_CONCAT(tdb_result, __LINE__).ok()) {          \
    return TDB_CONCAT(tdb_result, __LINE__).status();    \
  }                                                      \
  target = *std::move(TDB_CONCAT(tdb_result, __LINE__))

#endif  // KERNELS_CORE_STATUS_H_
