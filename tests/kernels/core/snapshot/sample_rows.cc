#include "tests/kernels/core/snapshot/sample_rows.h"

#include <atomic>
#include <numeric>

#include "kernels/core/random.h"
#include "kernels/core/status.h"

namespace tf_databuf {

const Schema& SampleSchema() {
  using Shape = std::vector<int64_t>;
  static const Schema schema = *Schema::Create({{"id", "int64", 8, Shape{}},
                                                {"tokens", "int32", 4, Shape{-1}},
                                                {"mask", "uint16", 2, Shape{20, 30}},
                                                {"words", "string", 0, Shape{-1}},
                                                {"any", "float", 4},
                                                {"kind", "string", 0, Shape{}}});
  return schema;
}

Values SampleRow(int64_t row, uint64_t seed, int scale) {
  auto random = [key = Derive(seed, row), count = 0](uint64_t bound) mutable {
    return static_cast<int64_t>(Below(Derive(key, count++), bound));
  };
  Values values(6);
  // The seed decides how wide the integers are, and whether they straddle zero.
  const uint64_t range = ~uint64_t{0} >> (Mix(seed) % 64);
  AppendBytes<uint64_t>(random(range) - range / 2, &values[0].parts.emplace_back());

  values[1] = {{random(8 * scale)}, {""}};
  for (int i = 0; i < values[1].shape[0]; ++i) {
    AppendBytes<uint32_t>(random(range) - 100, &values[1].parts[0]);
  }
  values[2] = {{20, 30}, {std::string(1200, '\0')}};
  values[2].parts[0][2 * random(600)] = static_cast<char>(row);

  values[3].shape = {random(3)};
  for (int i = 0; i < values[3].shape[0]; ++i) {
    values[3].parts.emplace_back(random(6 * scale), static_cast<char>(random(256)));
  }
  for (int rank = random(4); rank > 0; --rank) values[4].shape.push_back(random(3));
  std::string& floats = values[4].parts.emplace_back();
  for (int i = 4 * CountElements(values[4].shape, 100); i > 0; --i) floats += random(256);
  values[5].parts = {std::string(20 + random(1 + row / 8 % 5), 'k')};
  return values;
}

absl::Status WithBatch(absl::Span<const Values> rows,
                       const std::function<absl::Status(const Batch&)>& use) {
  const Schema& schema = SampleSchema();
  Batch batch(schema);
  std::vector<std::string> bytes(schema.size());
  for (int c = 0; c < schema.size(); ++c) {
    Cells& cells = batch.cells(c);
    if (schema[c].holds_strings()) cells.string_starts = {0};
    for (const Values& row : rows) {
      if (schema.row_elements(c) >= 0) cells.shapes.clear();
      cells.shapes.insert(cells.shapes.end(), row[c].shape.begin(), row[c].shape.end());
      for (const std::string& part : row[c].parts) {
        bytes[c] += part;
        if (schema[c].holds_strings()) cells.string_starts.push_back(bytes[c].size());
      }
    }
    cells.bytes = bytes[c];
  }
  TDB_RETURN_IF_ERROR(batch.Seal(rows.size()));
  return use(batch);
}

absl::StatusOr<std::unique_ptr<UnfinishedSnapshot>> BeginSample(const WritingOptions& options) {
  Metadata description;
  description.schema = SampleSchema();
  return UnfinishedSnapshot::Begin(options, description);
}

absl::Status AppendSample(UnfinishedSnapshot& unfinished, int64_t end, int shards, uint64_t seed,
                          int scale) {
  for (int64_t row = unfinished.rows(); row < end; ++row) {
    TDB_RETURN_IF_ERROR(WithBatch({SampleRow(row, seed, scale)}, [&](const Batch& batch) {
      return unfinished.Append(batch, row % shards);
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Values>> ReadValues(const Selection& selection, Executor& executor) {
  const Schema& schema = selection.schema();
  std::vector<Values> rows(selection.size(), Values(schema.size()));
  for (int c = 0; c < schema.size(); ++c) {
    TDB_ASSIGN_OR_RETURN(const SelectedColumn column, selection.Open(c));
    std::string together;
    for (int64_t i = 0; i < selection.size(); ++i) {
      Value& value = rows[i][c];
      value.shape.assign(column.shapes()[i].begin(), column.shapes()[i].end());
      if (schema[c].holds_strings()) {
        TDB_RETURN_IF_ERROR(column.VisitStrings(
            i, [&](int64_t, absl::string_view string) { value.parts.emplace_back(string); }));
        continue;
      }
      value.parts.emplace_back(CountElements(value.shape, kMaxValueBytes) * schema[c].width, '\0');
      TDB_RETURN_IF_ERROR(column.Copy(i, value.parts[0].data()));
      together += value.parts[0];
    }
    if (schema.row_elements(c) < 0) continue;
    if (schema[c].holds_strings()) {
      std::atomic<bool> same = true;
      const auto compare = [&](int64_t i, absl::string_view string) {
        if (rows[i][c].parts[0] != string) same = false;
      };
      TDB_RETURN_IF_ERROR(selection.VisitFixed(c, compare, executor));
      if (!same) return absl::InternalError("VisitFixed differs from VisitStrings");
      continue;
    }
    std::string at_once(together.size(), '\0');
    TDB_RETURN_IF_ERROR(selection.CopyFixed(c, at_once.data(), executor));
    if (at_once != together) return absl::InternalError("CopyFixed differs from Copy");
  }
  TDB_RETURN_IF_ERROR(selection.CheckFiles());
  return rows;
}

absl::StatusOr<std::vector<Values>> ReadBlock(const Schema& schema, const LoadedBlock& block) {
  const std::string folder = "/s";
  std::vector<int> columns(schema.size()), strands(schema.size());
  std::iota(columns.begin(), columns.end(), 0);
  const ColumnMap map(folder, schema, columns);
  Selection selection(schema, strands, block.rows);
  selection.BeginStrand(1);
  selection.Add(map, block, 0, block.rows, 0);
  InlineExecutor executor;
  return ReadValues(selection, executor);
}

absl::StatusOr<std::vector<Values>> ReadRows(RowSource source, absl::Span<const int64_t> rows) {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<RowReader> reader,
                       RowReader::Open(std::make_shared<RowSource>(std::move(source)), {},
                                       OpenTables::Check::kSomeFiles));
  TDB_ASSIGN_OR_RETURN(const Selection selection, reader->Select(rows));
  return ReadValues(selection, reader->executor());
}

absl::StatusOr<std::shared_ptr<Table>> OpenTable(FileSystem& files, Executor& executor,
                                                 const std::string& folder,
                                                 const TableOptions& options) {
  TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> metadata, ReadMetadata(files, folder));
  if (!metadata || !metadata->finished) return absl::NotFoundError(folder);
  return Table::Open(files, executor, folder, std::make_shared<Metadata>(*metadata), options);
}

absl::StatusOr<int64_t> CheckSample(FileSystem& files, const std::string& folder, uint64_t seed,
                                    int scale) {
  InlineExecutor executor;
  TDB_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, OpenTable(files, executor, folder));
  std::vector<int64_t> numbers(table->rows());
  std::iota(numbers.begin(), numbers.end(), 0);
  TDB_ASSIGN_OR_RETURN(const std::vector<Values> rows, ReadRows(RowSource::Of(table), numbers));
  for (const int64_t row : numbers) {
    if (!(rows[row] == SampleRow(row, seed, scale))) return absl::InternalError("a wrong row");
  }
  return table->rows();
}

ThreadExecutor::~ThreadExecutor() {
  for (std::thread thread;; thread.join()) {
    const std::lock_guard lock(mutex_);
    if (threads_.empty()) return;
    thread = std::move(threads_.back());
    threads_.pop_back();
  }
}

void ThreadExecutor::Schedule(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  threads_.emplace_back(std::move(task));
}

}  // namespace tf_databuf
