// Scores binned rows. Python calls it directly, so scoring compiles nothing and needs no device.
#include <memory>
#include <mutex>
#include <optional>

#include "../common/columns.h"
#include "../common/matrix.h"
#include "sieve.h"

namespace shardfit {
namespace {

constexpr int64_t kFewRows = 24;  // a block with fewer is quicker to walk

template <class Bin>
void FillColumns(const Sieve& sieve, Dense<Bin> bins, int64_t start, int64_t n_rows, Bin* column) {
  for (const int32_t feature : sieve.features()) {
    for (int64_t row = 0; row < n_rows; ++row) column[row] = bins.At(start + row, feature);
    column += kBitmapRows;
  }
}

template <class Bin>
void FillColumns(const Sieve& sieve, Sparse<Bin> bins, int64_t start, int64_t n_rows,
                 Bin* columns) {
  Bin* next = columns;
  for (const int32_t feature : sieve.features()) {
    next = std::fill_n(next, kBitmapRows, Bin(bins.zero_bins[feature]));
  }
  for (int64_t row = 0; row < n_rows; ++row) {
    bins.ForEachStored(start + row, 0, INT32_MAX, [&](int32_t feature, Bin bin) {
      const int64_t column = sieve.ColumnOf(feature);
      if (column >= 0) columns[column * kBitmapRows + row] = bin;
    });
  }
}

// Each way to score is set up when it is first needed, by whichever thread comes first.
template <class Way>
class Lazy {
 public:
  SHARDFIT_APART const Way& Of(const Trees& trees) {
    const std::lock_guard lock(mutex_);
    return way_ ? *way_ : way_.emplace(trees);
  }

 private:
  std::mutex mutex_;
  std::optional<Way> way_;
};

}  // namespace

struct Scorer {
  Trees trees;
  std::vector<double> base;
  bool suits_sieve;
  Lazy<Walks> walks;
  Lazy<Sieve> sieve;

  // Writes the (rows, outputs) margins of the rows from `start` up to `stop`.
  template <class Bin, class Bins>
  void Score(Bins bins, int64_t start, int64_t stop, double* margins) {
    if (suits_sieve && stop - start >= kFewRows) start = Sift<Bin>(bins, start, stop, margins);
    if (start == stop) return;
    const Walks& all = walks.Of(trees);
    const int64_t line = std::min(Walks::kMostRows, stop - start);
    InBlocks(start, stop, line, margins, [&](int64_t first, int64_t count, double* block) {
      all.AddLeaves(bins, first, count, block, line);
    });
  }

  // Returns the first row that it left.
  template <class Bin, class Bins>
  int64_t Sift(Bins bins, int64_t start, int64_t stop, double* margins) {
    if (const int64_t rest = (stop - start) % kBitmapRows; rest < kFewRows) stop -= rest;
    const Sieve& own = sieve.Of(trees);
    std::vector<Bin> columns(own.features().size() * kBitmapRows);
    const std::unique_ptr<RowBitmap[]> reached(new RowBitmap[Sieve::kMostSlots + own.n_answers()]);
    RowBitmap* answers = reached.get() + Sieve::kMostSlots;
    InBlocks(start, stop, kBitmapRows, margins, [&](int64_t first, int64_t count, double* block) {
      RunVectorised([&] {
        FillColumns(own, bins, first, count, columns.data());
        own.Answer(columns.data(), answers);
      });
      AddSifted(own, answers, reached.get(), block);
    });
    return stop;
  }

  // Apart, so that it is compiled once for all kinds of bins.
  SHARDFIT_APART static void AddSifted(const Sieve& sieve, const RowBitmap* answers,
                                       RowBitmap* reached, double* block) {
    RunVectorised([&] { sieve.AddLeaves(answers, reached, block); });
  }

  // `add` gets each block's first row, its row count, and its (outputs, size) margins.
  template <class Add>
  void InBlocks(int64_t start, int64_t stop, int64_t size, double* margins, const Add& add) const {
    const int64_t n_outputs = base.size();
    std::vector<double> block(n_outputs * size);
    for (int64_t first = start; first < stop; first += size) {
      const int64_t count = std::min(size, stop - first);
      for (int64_t at = 0; at < n_outputs; ++at) std::fill_n(&block[at * size], size, base[at]);
      add(first, count, block.data());
      for (int64_t row = 0; row < count; ++row) {
        double* own = margins + (first + row) * n_outputs;
        for (int64_t at = 0; at < n_outputs; ++at) own[at] = block[at * size + row];
      }
    }
  }
};

// The caller keeps the trees' arrays alive until it closes the scorer.
SHARDFIT_EXPORT Scorer* shardfit_open_scorer(const TreeSpan* spans, int64_t n_trees,
                                             const Node* nodes, const int32_t* sets,
                                             const double* values, int64_t leaf_width,
                                             const double* base, int64_t n_outputs) {
  const Trees trees = {spans, n_trees, nodes, sets, values, leaf_width};
  return new Scorer{trees, {base, base + n_outputs}, Sieve::Suits(trees), {}, {}};
}

SHARDFIT_EXPORT void shardfit_close_scorer(Scorer* scorer) { delete scorer; }

// Several threads may share a scorer. For dense bins, the last three arguments are null.
SHARDFIT_EXPORT void shardfit_score_rows(Scorer* scorer, int64_t start, int64_t stop,
                                         double* margins, void* bins, int64_t bin_bytes,
                                         int64_t n_features, const int32_t* features,
                                         const int64_t* row_starts, const int32_t* zero_bins) {
  WithBinsAt(bins, bin_bytes, [&](auto* typed) {
    using Bin = std::decay_t<decltype(*typed)>;
    if (row_starts) {
      const Sparse<Bin> matrix = {typed, features, row_starts, zero_bins, stop};
      scorer->Score<Bin>(matrix, start, stop, margins);
    } else {
      scorer->Score<Bin>(Dense<Bin>{typed, stop, n_features}, start, stop, margins);
    }
  });
}

}  // namespace shardfit
