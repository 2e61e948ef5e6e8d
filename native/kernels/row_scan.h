// Searches one small node of a sparse table, in time that follows the cells of its own rows.
#pragma once

#include "../common/matrix.h"
#include "../common/rows.h"
#include "search.h"

namespace shardfit {

class RowScan {
 public:
  // The matrix's lines are rows.
  template <class Bin, class Finder>
  void SearchNode(const Search& search, Sparse<Bin> matrix, Rows rows, const Query& node,
                  Finder& finder) {
    cells_.clear();
    for (int64_t i = 0; i < node.size; ++i) {
      const int32_t row = rows.order[node.start + i];
      matrix.ForEachStored(row, 0, search.n_features, [&](int32_t at, Bin bin) {
        if (finder.Wants(search.features[at])) cells_.push_back({at, bin, row});
      });
    }
    std::sort(cells_.begin(), cells_.end(), [](const Cell& a, const Cell& b) {
      return std::tie(a.at, a.bin) < std::tie(b.at, b.bin);
    });
    for (size_t first = 0, stop = 0; first < cells_.size(); first = stop) {
      const int32_t at = cells_[first].at, feature = search.features[at];
      while (stop < cells_.size() && cells_[stop].at == at) ++stop;
      // One child has none of the zero bin's rows, so it has only stored cells.
      if (stop - first < search.rules.min_rows || !finder.Wants(feature)) continue;
      const FeatureSums sums = Sum(first, stop, matrix.zero_bins[at], rows, finder.total());
      finder.Search(feature, search.kinds[at], sums);
    }
  }

 private:
  struct Cell {
    int32_t at, bin, row;
  };

  // Of one feature's cells. The zero bin gets all rows that no other bin has.
  template <class Sums>
  FeatureSums Sum(size_t first, size_t stop, int32_t zero_bin, Rows rows, const Sums& total) {
    const int64_t width = total.size();
    bins_.clear();
    sums_.clear();
    Sums rest = total;
    for (size_t cell = first; cell < stop; ++cell) {
      if (bins_.empty() || bins_.back() != cells_[cell].bin) {
        bins_.push_back(cells_[cell].bin);
        sums_.resize(sums_.size() + width);
      }
      rows.AddTo(&sums_[sums_.size() - width], width, cells_[cell].row);
    }
    for (size_t place = 0; place < bins_.size(); ++place) {
      for (int64_t i = 0; i < width; ++i) rest[i] -= sums_[place * width + i];
    }
    const int64_t zero = std::lower_bound(bins_.begin(), bins_.end(), zero_bin) - bins_.begin();
    bins_.insert(bins_.begin() + zero, zero_bin);
    sums_.insert(sums_.begin() + zero * width, rest.begin(), rest.end());
    return {sums_.data(), bins_.data(), int64_t(bins_.size())};
  }

  std::vector<Cell> cells_;
  std::vector<int32_t> bins_;
  std::vector<int64_t> sums_;
};

}  // namespace shardfit
