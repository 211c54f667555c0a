#include "kernels/core/plans/packing.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "kernels/core/permutation.h"
#include "kernels/core/plans/best_fit.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// A window's last row is half empty on average, and with this many documents that is a small
// share. It decides released orders.
int64_t DocumentsInWindow(int64_t length) {
  return std::clamp<int64_t>(8 * length, 1 << 12, 1 << 19);
}

struct Document {
  int64_t row;
  int64_t length;
};

absl::Status CheckAlongside(const std::vector<int64_t>& rows, const std::vector<int64_t>& lengths,
                            const PackOptions& options, const ReadLengths& read) {
  for (const auto& [column, name] : options.alongside) {
    std::vector<int64_t> own(rows.size());
    TDB_RETURN_IF_ERROR(read(column, rows, own.data()));
    const size_t i = std::mismatch(own.begin(), own.end(), lengths.begin()).first - own.begin();
    if (i == own.size()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot pack column \"", name, "\": it has ", own[i], " values in row ",
                     rows[i], ", which has ", lengths[i], " tokens. Leave it out of `columns`."));
  }
  return absl::OkStatus();
}

// Those that give tokens, ascending. The first look at a window has `too_long` to count in.
absl::StatusOr<std::vector<Document>> DocumentsIn(const Windows& windows, int64_t window,
                                                  const PackOptions& options,
                                                  const ReadLengths& read,
                                                  std::atomic<int64_t>* too_long = nullptr) {
  const std::vector<int64_t> rows = windows.RowsOf(window);
  std::vector<int64_t> lengths(rows.size());
  TDB_RETURN_IF_ERROR(read(options.column, rows, lengths.data()));
  if (too_long != nullptr) TDB_RETURN_IF_ERROR(CheckAlongside(rows, lengths, options, read));
  std::vector<Document> documents(rows.size());
  size_t kept = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t tokens = lengths[i] + options.has_eos;
    if (!options.split && tokens > options.length) {
      if (too_long != nullptr) ++*too_long;
      if (options.too_long == PackOptions::TooLong::kSkip) continue;
      if (options.too_long == PackOptions::TooLong::kError) {
        return absl::InvalidArgumentError(absl::StrCat(
            "Row ", rows[i], " has ", lengths[i], options.has_eos ? " tokens and eos" : " tokens",
            ", which do not fit in length=", options.length,
            ". Pass too_long=\"truncate\" or too_long=\"skip\", or split=True."));
      }
    }
    documents[kept] = {rows[i], lengths[i]};
    kept += tokens > 0;
  }
  documents.resize(kept);
  return documents;
}

int64_t CountTokens(const std::vector<Document>& documents, const PackOptions& options) {
  int64_t tokens = 0;
  for (const Document& document : documents) tokens += document.length + options.has_eos;
  return tokens;
}

// The room that each takes if it is kept whole.
std::vector<int32_t> SizesOf(const std::vector<Document>& documents, const PackOptions& options) {
  std::vector<int32_t> sizes(documents.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    sizes[i] = std::min(documents[i].length + options.has_eos, options.length);
  return sizes;
}

// Holds one window at a time, with its documents in the order in which they come.
class PackedRows : public Order::Epoch {
 public:
  PackedRows(const Ordering& ordering, const PackOptions& options, const PackSizes& sizes,
             int64_t epoch, ReadLengths lengths)
      : ordering_(ordering),
        options_(options),
        sizes_(sizes),
        epoch_(epoch),
        lengths_(std::move(lengths)),
        sequence_(sizes.windows, sizes.units, epoch) {}

  absl::Status Take(Positions positions, BatchRows* step) override {
    for (int64_t position = positions.first; position < positions.first + positions.count;
         ++position) {
      TDB_RETURN_IF_ERROR(options_.split ? Cut(position, step) : TakeWhole(position, step));
      ordering_.AddSeeds(epoch_, {position}, step);
      ++step->num_packed;
    }
    return absl::OkStatus();
  }

  void LookAhead(int64_t position, BatchRows* step) override {
    sequence_.LookAhead(options_.split ? position * options_.length : position, step);
  }

 private:
  absl::Status Cut(int64_t position, BatchRows* step) {
    const int64_t begin = position * options_.length,
                  end = std::min(begin + options_.length, sizes_.total);
    for (int64_t token = begin; token < end;) {
      TDB_RETURN_IF_ERROR(Enter(token));
      for (int64_t i = FindPart(starts_, token); token < std::min(end, here_.end); ++i) {
        const int64_t count = std::min(end, starts_[i + 1]) - token;
        Add(documents_[i], token - starts_[i], count, token - begin, step);
        token += count;
      }
    }
    return absl::OkStatus();
  }

  absl::Status TakeWhole(int64_t position, BatchRows* step) {
    TDB_RETURN_IF_ERROR(Enter(position));
    int64_t place = 0;
    for (int64_t i = starts_[position - here_.start]; i < starts_[position - here_.start + 1];
         ++i) {
      const int64_t count = std::min(documents_[i].length + options_.has_eos, options_.length);
      Add(documents_[i], 0, count, std::exchange(place, place + count), step);
    }
    return absl::OkStatus();
  }

  // `count` may reach one past the stored tokens, to eos.
  static void Add(const Document& document, int64_t first, int32_t count, int32_t place,
                  BatchRows* step) {
    const bool has_eos = first + count > document.length;
    step->fragments.push_back(
        {document.row, document.length, first, count - has_eos, place, step->size(), has_eos});
  }

  absl::Status Enter(int64_t unit) {
    if (here_.Holds(unit)) return absl::OkStatus();
    here_ = {};
    const WindowSequence::Place place = sequence_.Find(unit);
    TDB_ASSIGN_OR_RETURN(documents_, DocumentsIn(sizes_.windows, place.window, options_, lengths_));
    if (ordering_.shuffle) Reorder(Shuffled(documents_.size(), place.key, 0));
    const int64_t units = options_.split ? Join(place.start) : FitIntoRows(place.key);
    if (units != place.end - place.start) {
      return absl::DataLossError(absl::StrCat("The lengths in ", ordering_.name, " have changed."));
    }
    here_ = place;
    return absl::OkStatus();
  }

  // Leaves in `starts_` each document's first token.
  int64_t Join(int64_t first_token) {
    starts_.assign(1, first_token);
    for (const Document& document : documents_)
      starts_.push_back(starts_.back() + document.length + options_.has_eos);
    return starts_.back() - first_token;
  }

  // Leaves in `starts_` each row's first document.
  int64_t FitIntoRows(uint64_t key) {
    const std::vector<int32_t> sizes = SizesOf(documents_, options_);
    const Fit fit = ordering_.shuffle ? VariedFit(sizes, options_.length, key)
                                      : BestFit(sizes, options_.length);
    const std::vector<int64_t> rank =
        ordering_.shuffle ? Shuffled(fit.rows, key, 1) : ByFirstDocument(fit);
    starts_.assign(fit.rows + 1, 0);
    for (const int32_t row : fit.row_of) ++starts_[rank[row] + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<int64_t> next = starts_, order(documents_.size());
    for (size_t i = 0; i < order.size(); ++i) order[next[rank[fit.row_of[i]]]++] = i;
    Reorder(order);
    return fit.rows;
  }

  void Reorder(const std::vector<int64_t>& order) {
    std::vector<Document> reordered(order.size());
    for (size_t i = 0; i < order.size(); ++i) reordered[i] = documents_[order[i]];
    documents_ = std::move(reordered);
  }

  static std::vector<int64_t> Shuffled(int64_t size, uint64_t key, int stream) {
    std::vector<int64_t> order(size);
    Permutation(size, key, stream).Fill(0, absl::MakeSpan(order));
    return order;
  }

  static std::vector<int64_t> ByFirstDocument(const Fit& fit) {
    std::vector<int64_t> rank(fit.rows, -1);
    int64_t next = 0;
    for (const int32_t row : fit.row_of) {
      if (rank[row] < 0) rank[row] = next++;
    }
    return rank;
  }

  const Ordering& ordering_;
  const PackOptions& options_;
  const PackSizes& sizes_;
  const int64_t epoch_;
  const ReadLengths lengths_;
  WindowSequence sequence_;
  WindowSequence::Place here_;
  std::vector<Document> documents_;
  std::vector<int64_t> starts_;
};

class Packing : public Order {
 public:
  Packing(Ordering ordering, const PackOptions& options, std::shared_ptr<const PackSizes> sizes)
      : ordering_(std::move(ordering)),
        options_(options),
        sizes_(std::move(sizes)),
        description_(DescribePacking(ordering_, options)) {}

  std::unique_ptr<Epoch> Open(int64_t epoch, const Batching&, ReadLengths lengths) const override {
    return std::make_unique<PackedRows>(ordering_, options_, *sizes_, epoch, std::move(lengths));
  }

  int64_t size() const override {
    return CeilDiv(sizes_->total, options_.split ? options_.length : 1);
  }
  const std::string& Describe(int64_t) const override { return description_; }
  int64_t CacheBytes(const Batching&) const override { return sizes_->windows.CacheBytes(); }

 private:
  const Ordering ordering_;
  const PackOptions options_;
  const std::shared_ptr<const PackSizes> sizes_;
  const std::string description_;
};

}  // namespace

absl::StatusOr<PackSizes> PackSizes::Measure(const Ordering& ordering, const PackOptions& options,
                                             const ReadLengths& lengths, Executor& executor) {
  PackSizes sizes{Windows(ordering, DocumentsInWindow(options.length))};
  std::atomic<int64_t> too_long = 0;
  const auto measure = [&](int64_t window) -> absl::StatusOr<int64_t> {
    TDB_ASSIGN_OR_RETURN(const std::vector<Document> documents,
                         DocumentsIn(sizes.windows, window, options, lengths, &too_long));
    if (options.split) return CountTokens(documents, options);
    return BestFit(SizesOf(documents, options), options.length).rows;
  };
  TDB_ASSIGN_OR_RETURN(sizes.units, sizes.windows.Measure(executor, measure));
  sizes.num_too_long = too_long;
  for (const int64_t units : sizes.units) {
    if ((sizes.total += units) > int64_t{1} << 60)
      return absl::InvalidArgumentError("Cannot pack over 2^60 tokens.");
  }
  return sizes;
}

std::string DescribePacking(const Ordering& ordering, const PackOptions& options) {
  constexpr const char* kWhole[] = {"whole", "whole or truncated", "whole or not at all"};
  return absl::StrCat(ordering.name, " packed ",
                      options.split ? "end to end" : kWhole[static_cast<int>(options.too_long)],
                      options.has_eos ? " with eos" : "", " in rows of ", options.length, ", ",
                      ordering.Describe());
}

std::shared_ptr<const Order> PackedOrder(Ordering ordering, const PackOptions& options,
                                         std::shared_ptr<const PackSizes> sizes) {
  return std::make_shared<Packing>(std::move(ordering), options, std::move(sizes));
}

}  // namespace tf_databuf
