// How the rows of a source lie in stored tables: a tree of four kinds of node.
//
// Every node numbers the columns as the whole source does, and the tables as the source lists them.

#ifndef KERNELS_CORE_ROWS_ARRANGEMENT_H_
#define KERNELS_CORE_ROWS_ARRANGEMENT_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/core/row_range.h"
#include "kernels/core/rows/pick.h"

namespace tf_databuf {

// Immutable, and so thread-safe. It opens no file.
class Arrangement {
 public:
  using RangeVisitor = absl::FunctionRef<void(int table, RowRange rows)>;

  virtual ~Arrangement() = default;

  int64_t rows() const { return rows_; }

  // Replaces each of `rows`, which exist, with its number in the table that has its `column`, and
  // puts that table in the same place of `tables`.
  virtual absl::Status Locate(int column, absl::Span<int64_t> rows, int* tables) const = 0;

  // Names ranges of tables that have `column` of these rows, leaving out rows that lie scattered.
  virtual void Cover(int column, RowRange rows, RangeVisitor visit) const = 0;

  // Renumbers `strands`, by column, so that columns which lie in different tables have different
  // numbers.
  virtual void Separate(std::vector<int>* strands) const = 0;

 protected:
  explicit Arrangement(int64_t rows) : rows_(rows) {}

 private:
  const int64_t rows_;
};

using Arranged = std::unique_ptr<const Arrangement>;

Arranged WholeTable(int table, int64_t rows);

Arranged Picked(Arranged source, std::unique_ptr<Pick> pick);

absl::StatusOr<Arranged> Concatenated(std::vector<Arranged> members);

// `side_of` says for each column which of `sides`, which have as many rows, has it.
absl::StatusOr<Arranged> SideBySide(std::vector<Arranged> sides, std::vector<int> side_of);

}  // namespace tf_databuf

#endif  // KERNELS_CORE_ROWS_ARRANGEMENT_H_
