#include "kernels/core/rows/arrangement.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/core/snapshot/schema.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

class Stored : public Arrangement {
 public:
  Stored(int table, int64_t rows) : Arrangement(rows), table_(table) {}

  absl::Status Locate(int, absl::Span<int64_t> rows, int* tables) const override {
    std::fill_n(tables, rows.size(), table_);
    return absl::OkStatus();
  }
  void Cover(int, RowRange rows, RangeVisitor visit) const override { visit(table_, rows); }
  void Separate(std::vector<int>*) const override {}

 private:
  const int table_;
};

class Subset : public Arrangement {
 public:
  Subset(Arranged source, std::unique_ptr<Pick> pick)
      : Arrangement(pick->size()), source_(std::move(source)), pick_(std::move(pick)) {}

  absl::Status Locate(int column, absl::Span<int64_t> rows, int* tables) const override {
    TDB_RETURN_IF_ERROR(Apply(rows));
    return source_->Locate(column, rows, tables);
  }

  void Cover(int column, RowRange rows, RangeVisitor visit) const override {
    int64_t ends[] = {rows.first, rows.first + rows.count - 1};
    if (rows.count == 0 || !pick_->keeps_order() || !Apply(absl::MakeSpan(ends)).ok()) return;
    const auto [first, last] = std::minmax(ends[0], ends[1]);
    source_->Cover(column, {first, last - first + 1}, visit);
  }

  void Separate(std::vector<int>* strands) const override { source_->Separate(strands); }

 private:
  absl::Status Apply(absl::Span<int64_t> rows) const {
    pick_->Apply(rows);
    for (const int64_t row : rows) {
      if (row >= 0 && row < source_->rows()) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("A view selects row ", row, " of ", source_->rows(), "."));
    }
    return absl::OkStatus();
  }

  const Arranged source_;
  const std::unique_ptr<Pick> pick_;
};

class Concatenation : public Arrangement {
 public:
  Concatenation(std::vector<Arranged> members, std::vector<int64_t> starts)
      : Arrangement(starts.back()), members_(std::move(members)), starts_(std::move(starts)) {}

  absl::Status Locate(int column, absl::Span<int64_t> rows, int* tables) const override {
    for (size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
      const int64_t member = FindPart(starts_, rows[begin]);
      const int64_t start = starts_[member], limit = starts_[member + 1];
      for (; end < rows.size() && rows[end] >= start && rows[end] < limit; ++end)
        rows[end] -= start;
      TDB_RETURN_IF_ERROR(
          members_[member]->Locate(column, rows.subspan(begin, end - begin), tables + begin));
    }
    return absl::OkStatus();
  }

  void Cover(int column, RowRange rows, RangeVisitor visit) const override {
    for (int64_t row = rows.first, end = rows.first + rows.count; row < end;) {
      const int64_t member = FindPart(starts_, row), limit = std::min(end, starts_[member + 1]);
      members_[member]->Cover(column, {row - starts_[member], limit - row}, visit);
      row = limit;
    }
  }

  void Separate(std::vector<int>* strands) const override {
    for (const Arranged& member : members_) member->Separate(strands);
  }

 private:
  const std::vector<Arranged> members_;
  const std::vector<int64_t> starts_;
};

class Sides : public Arrangement {
 public:
  Sides(std::vector<Arranged> sides, std::vector<int> side_of)
      : Arrangement(sides[0]->rows()), sides_(std::move(sides)), side_of_(std::move(side_of)) {}

  absl::Status Locate(int column, absl::Span<int64_t> rows, int* tables) const override {
    return sides_[side_of_[column]]->Locate(column, rows, tables);
  }

  void Cover(int column, RowRange rows, RangeVisitor visit) const override {
    sides_[side_of_[column]]->Cover(column, rows, visit);
  }

  void Separate(std::vector<int>* strands) const override {
    std::map<std::pair<int, int>, int> numbers;
    for (size_t column = 0; column < strands->size(); ++column) {
      int& strand = (*strands)[column];
      strand = numbers.try_emplace({strand, side_of_[column]}, numbers.size()).first->second;
    }
    for (const Arranged& side : sides_) side->Separate(strands);
  }

 private:
  const std::vector<Arranged> sides_;
  const std::vector<int> side_of_;
};

}  // namespace

Arranged WholeTable(int table, int64_t rows) { return std::make_unique<Stored>(table, rows); }

Arranged Picked(Arranged source, std::unique_ptr<Pick> pick) {
  return std::make_unique<Subset>(std::move(source), std::move(pick));
}

absl::StatusOr<Arranged> Concatenated(std::vector<Arranged> members) {
  std::vector<int64_t> starts = {0};
  for (const Arranged& member : members) {
    starts.push_back(starts.back() + member->rows());
    if (starts.back() > kMaxRows) return absl::InvalidArgumentError("A view has over 2^48 rows.");
  }
  return std::make_unique<Concatenation>(std::move(members), std::move(starts));
}

absl::StatusOr<Arranged> SideBySide(std::vector<Arranged> sides, std::vector<int> side_of) {
  const auto is_as_long = [&](const Arranged& side) { return side->rows() == sides[0]->rows(); };
  const auto is_a_side = [&](size_t side) { return side < sides.size(); };
  if (sides.empty() || !std::all_of(sides.begin(), sides.end(), is_as_long) ||
      !std::all_of(side_of.begin(), side_of.end(), is_a_side)) {
    return absl::InvalidArgumentError("Columns side by side must have the same number of rows.");
  }
  return std::make_unique<Sides>(std::move(sides), std::move(side_of));
}

}  // namespace tf_databuf
