// Searches sparse columns for a whole batch of nodes at once, in time that follows their cells.
#pragma once

#include <numeric>

#include "../common/matrix.h"
#include "../common/rows.h"
#include "search.h"

namespace shardfit {

// A column's cells are in order of bin, so each node's filled bins come out as a rising list.
// Rows of no node belong to a spare one, numbered last, which spares the loops a branch.
// The passes are short and apart, since a load may wait for an earlier store's address.
template <class Bin, class Finder>
class ColumnScan {
 public:
  ColumnScan(const Search& search, Sparse<Bin> columns, Rows rows, const int32_t* node_of_row,
             std::vector<Finder>& finders)
      : search_(search),
        columns_(columns),
        rows_(rows),
        node_of_row_(node_of_row),
        finders_(finders),
        lists_(finders.size() + 1),
        touched_(finders.size() + 2) {}

  void SearchColumn(int64_t at) {
    const int64_t first = columns_.starts[at], stop = columns_.starts[at + 1];
    const int32_t feature = search_.features[at], zero_bin = columns_.zero_bins[at];
    auto wants = [feature](const Finder& finder) { return finder.Wants(feature); };
    if (stop - first < search_.rules.min_rows) return;
    const bool is_long = stop - first > int64_t(finders_.size());
    if (is_long && std::none_of(finders_.begin(), finders_.end(), wants)) return;

    const int64_t n_bins = search_.first_bin[at + 1] - search_.first_bin[at];
    const int64_t n_chosen = ChooseNodes(Count(first, stop), feature, n_bins);
    if (n_chosen == 0) return;
    const Bin* bins = columns_.bins + first;
    const int64_t n_below = std::lower_bound(bins, columns_.bins + stop, zero_bin) - bins;
    Place(bins, 0, n_below);
    for (int64_t i = 0; i < n_chosen; ++i) OpenZeroBin(lists_[touched_[i]], zero_bin);
    Place(bins, n_below, stop - first);
    Add(first, stop - first);
    for (int64_t i = 0; i < n_chosen; ++i) {
      Finder& finder = finders_[touched_[i]];
      finder.Search(feature, search_.kinds[at], Finish(lists_[touched_[i]], finder.total()));
    }
  }

 private:
  // A node's part of the scratch. If it is not searched, all its cells go to the first entry.
  struct List {
    int32_t n_cells, begin, last, last_bin, zero, step;
  };

  int64_t width() const { return finders_[0].total().size(); }

  // Notes each cell's node. Returns how many nodes may have any, and lists them in `touched_`.
  int64_t Count(int64_t first, int64_t stop) {
    constexpr int kPrefetchCells = 32;
    const int64_t width = this->width(), last_cell = columns_.starts[columns_.n_lines] - 1;
    const int64_t n_cells = stop - first, n_lists = lists_.size();
    Widen(places_, n_cells);
    for (int64_t cell = first; cell < stop; ++cell) {
      const int64_t ahead = columns_.indices[std::min(cell + kPrefetchCells, last_cell)];
      __builtin_prefetch(node_of_row_ + ahead);
      rows_.Prefetch(width, ahead);
      places_[cell - first] = node_of_row_[columns_.indices[cell]];
    }
    if (n_lists <= n_cells) {
      for (int64_t i = 0; i < n_cells; ++i) ++lists_[places_[i]].n_cells;
      std::iota(touched_.begin(), touched_.end(), 0);
      return n_lists;
    }
    int64_t n_touched = 0;
    for (int64_t i = 0; i < n_cells; ++i) {
      n_touched += lists_[touched_[n_touched] = places_[i]].n_cells++ == 0;
    }
    return n_touched;
  }

  // Gives room to the nodes that may split here, moves them to the front, and counts them.
  int64_t ChooseNodes(int64_t n_touched, int32_t feature, int64_t n_bins) {
    int32_t n_chosen = 0, n_entries = 1;
    for (int64_t i = 0; i < n_touched; ++i) {
      const size_t node = touched_[i];
      const int32_t n_cells = std::exchange(lists_[node], List{}).n_cells;
      // One child has none of the zero bin's rows, so it has only stored cells.
      if (n_cells < search_.rules.min_rows || node == finders_.size()) continue;
      if (!finders_[node].Wants(feature)) continue;
      lists_[node] = {0, n_entries, n_entries - 1, -1, 0, 1};
      n_entries += std::min<int64_t>(n_cells + 1, n_bins);
      touched_[n_chosen++] = node;
    }
    Widen(bins_, n_entries);
    Widen(sums_, n_entries * width());
    std::fill_n(sums_.data(), n_entries * width(), 0);
    return n_chosen;
  }

  // Turns the nodes of some of a column's cells into their entries in the scratch.
  void Place(const Bin* bins, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      List& list = lists_[places_[i]];
      places_[i] = list.last += list.step & (bins[i] != std::exchange(list.last_bin, bins[i]));
    }
  }

  void Add(int64_t first, int64_t n_cells) {
    const int64_t width = this->width();
    const Bin* bins = columns_.bins + first;
    const int32_t* row_of_cell = columns_.indices + first;
    const Rows rows = rows_;
    for (int64_t i = 0; i < n_cells; ++i) {
      const int64_t place = places_[i];
      rows.AddTo(&sums_[place * width], width, row_of_cell[i]);
      bins_[place] = bins[i];
    }
  }

  void OpenZeroBin(List& list, int32_t zero_bin) { bins_[list.zero = ++list.last] = zero_bin; }

  // Gives the zero bin all rows that no other bin has.
  FeatureSums Finish(const List& list, const typename Finder::Sums& total) {
    const int64_t width = total.size();
    for (int64_t i = 0; i < width; ++i) {
      int64_t rest = total[i];
      for (int64_t at = list.begin; at <= list.last; ++at) rest -= sums_[at * width + i];
      sums_[list.zero * width + i] = rest;
    }
    return {&sums_[list.begin * width], &bins_[list.begin], list.last + 1 - list.begin};
  }

  const Search& search_;
  const Sparse<Bin> columns_;
  const Rows rows_;
  const int32_t* const node_of_row_;
  std::vector<Finder>& finders_;
  std::vector<List> lists_;
  std::vector<int32_t> touched_, places_, bins_;
  std::vector<int64_t> sums_;
};

}  // namespace shardfit
