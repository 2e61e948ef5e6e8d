// Searches a few dense features of one node, visiting only the bins that its rows are in.
#pragma once

#include "../common/matrix.h"
#include "../common/rows.h"
#include "search.h"

namespace shardfit {

// Has a histogram of each feature, with a bit for each filled bin. All is zero between uses.
class FeatureGroup {
 public:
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
    if (size_ == 0) return;
    const int64_t width = finder.total().size();
    MakeRoom(width);
    Fill(bins, rows, node, width);
    for (int member = 0; member < size_; ++member) {
      const FeatureSums filled = Drain(member, width);
      const int32_t at = features_[member];
      if (!finder.Wants(search.features[at])) continue;
      finder.Search(search.features[at], search.kinds[at], filled);
    }
    size_ = 0;
  }

 private:
  static constexpr int kMaxFeatures = 8;
  static constexpr int kPrefetchRows = 12;

  void MakeRoom(int64_t width) {
    const size_t n_cells = first_cell_[size_];
    Widen(cells_, n_cells * width);
    Widen(is_filled_, n_cells / 64);
    Widen(filled_sums_, n_cells * width);
    Widen(filled_bins_, n_cells);
  }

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
      rows.Prefetch(width, ahead);
      const int64_t row = order[i];
      for (int member = 0; member < size; ++member) {
        const uint32_t cell = first_cell_[member] + bins.At(row, features_[member]);
        rows.AddTo(cells + cell * width, width, row);
        is_filled[cell / 64] |= uint64_t{1} << cell % 64;
      }
    }
  }

  FeatureSums Drain(int member, int64_t width) {
    int64_t *const cells = cells_.data(), *const sums = filled_sums_.data(), n_filled = 0;
    for (int64_t word = first_cell_[member] / 64; word < first_cell_[member + 1] / 64; ++word) {
      for (uint64_t bits = std::exchange(is_filled_[word], 0); bits; bits &= bits - 1, ++n_filled) {
        const int64_t cell = 64 * word + __builtin_ctzll(bits);
        filled_bins_[n_filled] = cell - first_cell_[member];
        for (int64_t i = 0; i < width; ++i) {
          sums[n_filled * width + i] = std::exchange(cells[cell * width + i], 0);
        }
      }
    }
    return {sums, filled_bins_.data(), n_filled};
  }

  int size_ = 0;
  int32_t features_[kMaxFeatures], first_cell_[kMaxFeatures + 1] = {};
  std::vector<int64_t> cells_, filled_sums_;
  std::vector<uint64_t> is_filled_;
  std::vector<int32_t> filled_bins_;
};

}  // namespace shardfit
