// Finds best splits straight from rows. It visits only the bins that a node's rows are in, so a
// node of ten rows, or a feature with ten stored cells, costs ten steps and not a histogram.
#include "matrix.h"
#include "search.h"

namespace shardfit {
namespace {

// Each row's gradients and Hessians; the sums have one more column, which counts rows.
struct Rows {
  const int32_t *gradients, *order;

  void AddTo(int64_t* sums, int64_t width, int64_t row) const {
    for (int64_t i = 0; i + 1 < width; ++i) sums[i] += gradients[row * (width - 1) + i];
    ++sums[width - 1];
  }

  // No split can gain if every row's gradients are in the same ratio to its Hessian.
  bool AreAlike(const Query& node, int64_t width) const {
    const int32_t* first = gradients + order[node.start] * (width - 1);
    for (int64_t at = node.start + 1; at < node.start + node.size; ++at) {
      const int32_t* other = gradients + order[at] * (width - 1);
      for (int64_t i = 0; i + 2 < width; ++i) {
        if (int64_t{first[i]} * other[width - 2] != int64_t{other[i]} * first[width - 2]) {
          return false;
        }
      }
    }
    return true;
  }
};

// The sums of a feature's filled bins, by rising bin.
class FilledBins {
 public:
  bool empty() const { return size_ == 0; }
  void Clear() { size_ = 0; }
  FeatureSums view() const { return {sums_.data(), bins_.data(), size_}; }

  // The sums of a bin that is no lower than any so far.
  int64_t* SumsOf(int32_t bin, int64_t width) {
    if (size_ > 0 && bins_[size_ - 1] == bin) return &sums_[(size_ - 1) * width];
    if (sums_.size() < size_t((size_ + 1) * width) || bins_.size() == size_t(size_)) {
      bins_.resize(2 * size_ + 16);
      sums_.resize(bins_.size() * width);
    }
    bins_[size_] = bin;
    return std::fill_n(&sums_[size_++ * width], width, 0) - width;
  }

  // Gives the zero bin all rows that no other bin has.
  template <class Sums>
  void AddZeroBin(int32_t zero_bin, Sums rest) {
    const int64_t width = rest.size();
    for (int64_t at = 0; at < size_; ++at) {
      for (int64_t i = 0; i < width; ++i) rest[i] -= sums_[at * width + i];
    }
    const int64_t at = std::lower_bound(&bins_[0], &bins_[0] + size_, zero_bin) - &bins_[0];
    SumsOf(-1, width);
    std::copy_backward(&bins_[at], &bins_[size_ - 1], &bins_[0] + size_);
    std::copy_backward(&sums_[at * width], &sums_[(size_ - 1) * width], &sums_[0] + size_ * width);
    bins_[at] = zero_bin;
    std::copy(rest.begin(), rest.end(), &sums_[at * width]);
  }

 private:
  std::vector<int32_t> bins_;
  std::vector<int64_t> sums_;
  int64_t size_ = 0;
};

// Histograms of a few dense features, with a bit for each filled bin. All zero between uses.
class FeatureGroup {
 public:
  static constexpr int kMaxFeatures = 8;

  bool is_full() const { return size_ == kMaxFeatures; }

  void Add(const Search& search, int32_t feature) {
    const int64_t n_bins = search.first_bin[feature + 1] - search.first_bin[feature];
    features_[size_] = feature;
    first_cell_[size_ + 1] = first_cell_[size_] + (n_bins + 63) / 64 * 64;
    ++size_;
  }

  template <class Bin, class Finder>
  void SearchAndClear(const Search& search, Dense<Bin> bins, Rows rows, const Query& node,
                      Finder& finder) {
    const int64_t width = finder.total().size();
    cells_.resize(std::max<size_t>(cells_.size(), first_cell_[size_] * width));
    is_filled_.resize(std::max<size_t>(is_filled_.size(), first_cell_[size_] / 64));
    if (size_ > 0) Fill(bins, rows, node, width);
    for (int member = 0; member < size_; ++member) {
      Drain(member, width);
      const int32_t at = features_[member];
      if (finder.Wants(search.features[at])) {
        finder.Search(search.features[at], search.kinds[at], filled_.view());
      }
    }
    size_ = 0;
  }

 private:
  static constexpr int kPrefetchRows = 12;

  template <class Bin>
  void Fill(Dense<Bin> bins, Rows rows, const Query& node, int64_t width) {
    const int32_t* order = rows.order + node.start;
    const int64_t n_rows = node.size, size = size_;
    int64_t* const cells = cells_.data();
    uint64_t* const is_filled = is_filled_.data();
    for (int64_t i = 0; i < n_rows; ++i) {
      const int64_t ahead = order[std::min(i + kPrefetchRows, n_rows - 1)];
      __builtin_prefetch(bins.bins + ahead * bins.line_size + features_[0]);
      __builtin_prefetch(bins.bins + ahead * bins.line_size + features_[size - 1]);
      __builtin_prefetch(rows.gradients + ahead * (width - 1));
      const int64_t row = order[i];
      for (int member = 0; member < size; ++member) {
        const uint32_t cell = first_cell_[member] + bins.At(row, features_[member]);
        rows.AddTo(cells + cell * width, width, row);
        is_filled[cell / 64] |= uint64_t{1} << cell % 64;
      }
    }
  }

  void Drain(int member, int64_t width) {
    filled_.Clear();
    for (int64_t word = first_cell_[member] / 64; word < first_cell_[member + 1] / 64; ++word) {
      for (uint64_t bits = std::exchange(is_filled_[word], 0); bits; bits &= bits - 1) {
        const int64_t cell = 64 * word + __builtin_ctzll(bits);
        int64_t* sums = filled_.SumsOf(cell - first_cell_[member], width);
        for (int64_t i = 0; i < width; ++i) sums[i] = std::exchange(cells_[cell * width + i], 0);
      }
    }
  }

  int size_ = 0;
  int32_t features_[kMaxFeatures], first_cell_[kMaxFeatures + 1] = {};
  std::vector<int64_t> cells_;
  std::vector<uint64_t> is_filled_;
  FilledBins filled_;
};

struct RowSearch {
  ffi::ThreadPool& pool;
  int64_t threads, n_parts;
  const Search& search;
  Rows rows;
  int64_t capacity;

  // Node by node. The matrix's lines are rows.
  template <class Bin, class FinderFor>
  void Pass(Dense<Bin> bins, const std::vector<int32_t>& nodes, const FinderFor& finder_for) const {
    ParallelFor(pool, threads, nodes.size() * n_parts, [&](int64_t task) {
      const int64_t index = task / n_parts, part = task % n_parts;
      const Query& node = search.queries[nodes[index]];
      auto finder = finder_for(part, index);
      thread_local FeatureGroup own_group;
      FeatureGroup& group = own_group;  // or every use would look the thread up
      const int64_t end = search.FirstFeature(part + 1, n_parts);
      for (int64_t at = search.FirstFeature(part, n_parts); at < end; ++at) {
        if (finder.Wants(search.features[at])) group.Add(search, at);
        if (group.is_full() || at + 1 == end) group.SearchAndClear(search, bins, rows, node, finder);
      }
    });
  }

  // Column by column, for all nodes at once. A column's cells are in order of bin.
  template <class Bin, class FinderFor>
  void Pass(Sparse<Bin> columns, const std::vector<int32_t>& nodes,
            const FinderFor& finder_for) const {
    std::vector<int32_t> index_of_row(capacity, -1);
    for (size_t index = 0; index < nodes.size(); ++index) {
      const Query& node = search.queries[nodes[index]];
      for (int64_t i = 0; i < node.size; ++i) index_of_row[rows.order[node.start + i]] = index;
    }
    ParallelFor(pool, threads, n_parts, [&](int64_t part) {
      std::vector<decltype(finder_for(0, 0))> finders;
      finders.reserve(nodes.size());
      for (size_t index = 0; index < nodes.size(); ++index) {
        finders.push_back(finder_for(part, index));
      }
      SearchColumns(columns, FirstColumn(columns, part), FirstColumn(columns, part + 1),
                    index_of_row.data(), finders);
    });
  }

  template <class Bin>
  int64_t FirstColumn(Sparse<Bin> columns, int64_t part) const {
    const int64_t *starts = columns.starts, *end = starts + columns.n_lines;
    return std::lower_bound(starts, end, *end * part / n_parts) - starts;
  }

  template <class Bin, class Finder>
  void SearchColumns(Sparse<Bin> columns, int64_t begin, int64_t end, const int32_t* index_of_row,
                     std::vector<Finder>& finders) const {
    constexpr int kPrefetchCells = 24;
    const int64_t width = finders[0].total().size(), last_cell = columns.starts[end] - 1;
    std::vector<FilledBins> filled(finders.size());
    std::vector<int32_t> n_cells(finders.size()), touched;
    for (int64_t at = begin; at < end; ++at) {
      const int64_t first = columns.starts[at], stop = columns.starts[at + 1];
      const int32_t feature = search.features[at];
      auto wants = [feature](const Finder& finder) { return finder.Wants(feature); };
      // One child has none of the zero bin's rows, so it has only stored cells.
      if (stop - first < search.rules.min_rows) continue;
      if (int64_t(finders.size()) < stop - first &&
          std::none_of(finders.begin(), finders.end(), wants)) {
        continue;
      }
      for (int64_t cell = first; cell < stop; ++cell) {
        const int64_t ahead = columns.indices[std::min(cell + kPrefetchCells, last_cell)];
        __builtin_prefetch(index_of_row + ahead);
        __builtin_prefetch(rows.gradients + ahead * (width - 1));
        const int32_t row = columns.indices[cell], index = index_of_row[row];
        if (index < 0) continue;
        if (n_cells[index]++ == 0) touched.push_back(index);
        rows.AddTo(filled[index].SumsOf(columns.bins[cell], width), width, row);
      }
      for (const int32_t index : touched) {
        if (std::exchange(n_cells[index], 0) >= search.rules.min_rows && wants(finders[index])) {
          filled[index].AddZeroBin(columns.zero_bins[at], finders[index].total());
          finders[index].Search(feature, search.kinds[at], filled[index].view());
        }
        filled[index].Clear();
      }
      touched.clear();
    }
  }
};

ffi::Error SearchRows(ffi::ThreadPool pool, int64_t threads, SearchShape shape, Int64s queries,
                      Int32s offsets, Int32s features, Int32s kinds, Doubles rules,
                      Int32s gradients, Int32s order, Matrix matrix, ffi::Result<Int64s> splits) {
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

  WithMatrix(matrix, [&](auto bins) {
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
      row_search.Pass(bins, nodes, finder_for);
    };
    search.Run(splits->typed_data(), n_parts, pass, [&](int32_t node) { return !are_alike[node]; });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_search_rows, SearchRows,
                BindSearch().Arg<Int32s>().Arg<Int32s>().RemainingArgs().Ret<Int64s>());

}  // namespace shardfit
