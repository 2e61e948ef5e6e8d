// Finds best splits straight from rows. It visits only the bins that a node's rows are in, so a
// node of ten rows, or a feature with ten stored cells, costs ten steps and not a histogram.
#include "column_scan.h"
#include "feature_group.h"
#include "row_scan.h"

namespace shardfit {
namespace {

struct RowSearch {
  ffi::ThreadPool& pool;
  int64_t threads, n_parts;
  const Search& search;
  Rows rows;
  int64_t capacity;

  // Node by node.
  template <class Bin, class FinderFor>
  void Pass(Dense<Bin> bins, Dense<Bin>, const std::vector<int32_t>& nodes,
            const FinderFor& finder_for) const {
    ParallelFor(pool, threads, nodes.size() * n_parts, [&](int64_t task) {
      const int64_t index = task / n_parts, part = task % n_parts;
      const Query& node = search.queries[nodes[index]];
      auto finder = finder_for(part, index);
      FeatureGroup& group = OwnScratch<FeatureGroup>();
      const int64_t end = search.FirstFeature(part + 1, n_parts);
      for (int64_t at = search.FirstFeature(part, n_parts); at < end; ++at) {
        if (finder.Wants(search.features[at])) group.Add(search, at);
        if (!group.is_full() && at + 1 < end) continue;
        group.SearchAndClear(search, bins, rows, node, finder);
      }
    });
  }

  // A small node reads its own rows. The others read the columns that they want, together.
  template <class Bin, class FinderFor>
  void Pass(Sparse<Bin> by_row, Sparse<Bin> by_column, const std::vector<int32_t>& nodes,
            const FinderFor& finder_for) const {
    constexpr double kSorted = 20, kScanned = 3;  // a cell's cost, where to pass one over is 1
    std::vector<int32_t> small, large;  // places in `nodes`
    for (size_t index = 0; index < nodes.size(); ++index) {
      const double share = finder_for(0, index).wanted_share();
      const double alone = search.queries[nodes[index]].size * (1 + kSorted * share);
      const double together = by_row.n_lines * kScanned * std::min(share, 1.0 / nodes.size());
      (alone < together ? small : large).push_back(index);
    }
    ParallelFor(pool, threads, small.size(), [&](int64_t task) {
      auto finder = finder_for(0, small[task]);
      const Query& node = search.queries[nodes[small[task]]];
      OwnScratch<RowScan>().SearchNode(search, by_row, rows, node, finder);
    });
    if (!large.empty()) ScanColumns(by_column, nodes, large, finder_for);
  }

  template <class Bin, class FinderFor>
  void ScanColumns(Sparse<Bin> columns, const std::vector<int32_t>& nodes,
                   const std::vector<int32_t>& places, const FinderFor& finder_for) const {
    std::vector<int32_t> index_of_row(capacity, places.size());
    for (size_t index = 0; index < places.size(); ++index) {
      const Query& node = search.queries[nodes[places[index]]];
      for (int64_t i = 0; i < node.size; ++i) index_of_row[rows.order[node.start + i]] = index;
    }
    ParallelFor(pool, threads, n_parts, [&](int64_t part) {
      std::vector<decltype(finder_for(0, 0))> finders;
      finders.reserve(places.size());
      for (const int32_t place : places) finders.push_back(finder_for(part, place));
      ColumnScan scan(search, columns, rows, index_of_row.data(), finders);
      const int64_t end = FirstColumn(columns, part + 1);
      for (int64_t at = FirstColumn(columns, part); at < end; ++at) scan.SearchColumn(at);
    });
  }

  template <class Bin>
  int64_t FirstColumn(Sparse<Bin> columns, int64_t part) const {
    const int64_t *starts = columns.starts, *end = starts + columns.n_lines;
    return std::lower_bound(starts, end, *end * part / n_parts) - starts;
  }
};

// The bins come last, by row and then by column.
ffi::Error SearchRows(ffi::ThreadPool pool, int64_t threads, SearchShape shape, Int64s queries,
                      Int32s offsets, Int32s features, Int32s kinds, Doubles rules,
                      Int32s gradients, Int32s order, Matrix matrices,
                      ffi::Result<Int64s> splits) {
  const Search search(shape, queries, offsets, features, kinds, rules);
  const Rows rows{gradients.typed_data(), order.typed_data()};
  std::memset(splits->untyped_data(), 0, splits->size_bytes());
  std::vector<int32_t> active;
  int64_t n_rows = 0;
  for (int32_t node = 0; node < search.n_nodes; ++node) {
    if (search.queries[node].slot < 0 || search.queries[node].size == 0) continue;
    active.push_back(node);
    n_rows += search.queries[node].size;
  }

  // Or a pure node of a forest would try every feature before it gave up.
  const bool checks_purity = search.rules.draws_by_node && shape.width == shape.n_outputs + 2;
  std::vector<uint8_t> are_alike(search.n_nodes);
  ParallelFor(pool, ThreadsFor(4 * n_rows, threads), active.size(), [&](int64_t index) {
    const Query& node = search.queries[active[index]];
    int64_t* total = search.TotalAt(splits->typed_data(), active[index]);
    auto add_up = [&](int64_t* sums, int64_t width) {
      for (int64_t i = 0; i < node.size; ++i) rows.AddTo(sums, width, rows.order[node.start + i]);
    };
    if (int64_t sums[3] = {}; shape.width == 3) {  // in registers
      add_up(sums, 3);
      std::copy_n(sums, 3, total);
    } else {
      add_up(total, shape.width);
    }
    are_alike[active[index]] = checks_purity && rows.AreAlike(node, shape.width);
  });

  WithMatrix(matrices, [&](auto bins) {
    int64_t n_parts;
    if constexpr (kIsSparse<decltype(bins)>) {
      threads = ThreadsFor(4 * bins.starts[bins.n_lines], threads);
      n_parts = threads == 1 ? 1 : 4 * threads;
    } else {
      threads = ThreadsFor(2 * n_rows * search.n_features, threads);
      n_parts = search.PartsFor(active.size(), threads);
    }
    const RowSearch row_search{pool, threads, n_parts, search, rows, order.dimensions()[0]};
    auto pass = [&](const auto& nodes, const auto& finder_for) {
      row_search.Pass(bins, SecondMatrix(matrices, bins), nodes, finder_for);
    };
    search.Run(splits->typed_data(), n_parts, pass, [&](int32_t node) { return !are_alike[node]; });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_search_rows, SearchRows,
                BindSearch().Arg<Int32s>().Arg<Int32s>().RemainingArgs().Ret<Int64s>());

}  // namespace shardfit
