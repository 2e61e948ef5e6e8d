// Sums one gradient and Hessian by bin, for a block of rows and a few dense features.
#pragma once

#include <utility>

#include "../common/matrix.h"
#include "stage.h"

namespace shardfit {

// Rising feature numbers.
struct Features {
  const int32_t *first, *stop;

  const int32_t* begin() const { return first; }
  const int32_t* end() const { return stop; }
  int64_t size() const { return stop - first; }
};

// Cuts features into even tiles, whose cells stay in the level 2 cache.
class Tiling {
 public:
  static constexpr int64_t kMostFeatures = Stage::kMostFeatures;

  explicit Tiling(std::vector<int32_t> features) : features_(std::move(features)) {}

  int64_t size() const { return (features_.size() + kMostFeatures - 1) / kMostFeatures; }
  Features all() const { return {Start(0), Start(size())}; }
  Features operator[](int64_t tile) const { return {Start(tile), Start(tile + 1)}; }

  // Enough tasks to keep the threads even, but a short block spends its time on the flush.
  int64_t BlockRows(int64_t n_rows, int64_t threads) const {
    return std::clamp<int64_t>(n_rows * size() / (8 * threads), 4096, kMaxBlockRows);
  }

 private:
  const int32_t* Start(int64_t tile) const {
    return features_.data() + features_.size() * tile / size();
  }

  const std::vector<int32_t> features_;
};

template <class Bin>
class Tile {
 public:
  Tile(const int32_t* first_bin, Features features) : first_bin_(first_bin), features_(features) {
    for (int64_t at = 0; at < features.size(); ++at) {
      first_cell_[at + 1] = first_cell_[at] + (kIsEven ? kSpacing : BinsOf(features.first[at]));
    }
    auto& buffer = OwnScratch<std::vector<Cell>>();  // all zero between uses
    Widen(buffer, first_cell_[features.size()]);
    cells_ = buffer.data();
  }

  SHARDFIT_APART void AddRows(Dense<Bin> matrix, const Pair* gradients, const int32_t* rows,
                              int64_t n_rows) const {
    const bool has_gaps = features_.stop[-1] - features_.first[0] >= features_.size();
    if constexpr (kIsEven) {
      if (!has_gaps &&
          first_bin_[features_.stop[-1]] - first_bin_[*features_.first] > kCachedBins) {
        auto& stage = OwnScratch<std::vector<Stage>>();
        Widen(stage, 1);
        const Strip strip{matrix.bins + *features_.first, matrix.line_size, features_.size(),
                          gradients};
        return RunVectorised([&] { stage[0].Add(strip, rows, n_rows, cells_); });
      }
    }
    RunVectorised([&] {
      has_gaps ? Sum<true>(matrix, gradients, rows, n_rows)
               : Sum<false>(matrix, gradients, rows, n_rows);
    });
  }

  // For rows that follow one another. Six columns' cells stay in the level 1 cache.
  SHARDFIT_APART void AddRun(Dense<Bin> columns, const Pair* gradients, int64_t start,
                             int64_t stop) const {
    RunVectorised([&] {
      for (; start < stop; start += kRunRows) {
        const int64_t end = std::min(start + kRunRows, stop), size = features_.size();
        int64_t at = 0;
        for (; at + 6 <= size; at += 6) SumColumns<6>(at, columns, gradients, start, end);
        for (; at + 3 <= size; at += 3) SumColumns<3>(at, columns, gradients, start, end);
        for (; at < size; ++at) SumColumns<1>(at, columns, gradients, start, end);
      }
    });
  }

  SHARDFIT_APART void FlushInto(int64_t* histogram, bool overwrites) const {
    RunVectorised([&] { overwrites ? Flush<true>(histogram) : Flush<false>(histogram); });
  }

 private:
  static constexpr int kPrefetchRows = 32, kRunRows = 8192;

  static constexpr int kCachedBins = 3500;  // with more, it pays to stage the rows

  // With 8-bit bins an even spacing saves a load for each cell.
  static constexpr bool kIsEven = sizeof(Bin) == 1;

  // Moves along a row, and adds its cell to each feature's bin.
  template <bool kHasGaps>
  struct Cursor {
    const Bin* bins;  // without gaps, the next feature's; with them, the row's first
    const int32_t *features, *first_cells;
    Cell* cells;  // with an even spacing, the next feature's; without, the tile's first
    const Cell addend;

    // All bins are loaded first, since a load may wait for an earlier store's address.
    template <int kFeatures>
    void Add() {
      size_t offsets[kFeatures];
      for (size_t& offset : offsets) {
        const size_t bin = kHasGaps ? bins[*features++] : *bins++;
        offset = (kIsEven ? bin : bin + *first_cells++) * sizeof(Cell);
        asm("" : "+r"(offset));  // or the compiler spends three more instructions on each
      }
      for (const size_t offset : offsets) {
        AddAt(cells, offset, addend);
        cells += kIsEven * kSpacing;
      }
    }
  };

  template <bool kHasGaps>
  void Sum(Dense<Bin> matrix, const Pair* gradients, const int32_t* rows, int64_t n_rows) const {
    // Copies, which the compiler knows that no store can change.
    const Features features = features_;
    Cell* const cells = cells_;
    const Bin *firsts = matrix.bins + features.first[0], *lasts = matrix.bins + features.stop[-1];

    for (int64_t i = 0; i < n_rows; ++i) {
      const int64_t ahead = rows[std::min(i + kPrefetchRows, n_rows - 1)];
      __builtin_prefetch(firsts + ahead * matrix.line_size);
      __builtin_prefetch(lasts + ahead * matrix.line_size);
      __builtin_prefetch(gradients + ahead);

      const Cell addend = ToCell(gradients[rows[i]]);
      const Bin* bins = (kHasGaps ? matrix.bins : firsts) + rows[i] * matrix.line_size;
      Cursor<kHasGaps> cursor{bins, features.first, first_cell_, cells, addend};
      auto n_left = [&] {
        return kHasGaps ? features.stop - cursor.features : bins + features.size() - cursor.bins;
      };
      while (n_left() >= 8) cursor.template Add<8>();
      if (n_left() >= 4) cursor.template Add<4>();
      while (n_left() > 0) cursor.template Add<1>();
    }
  }

  template <int kFeatures>
  void SumColumns(int64_t first, Dense<Bin> columns, const Pair* gradients, int64_t row,
                  int64_t stop) const {
    constexpr int kRows = sizeof(uint64_t) / sizeof(Bin);  // whose bins come in one load
    const Bin* bins[kFeatures];
    Cell* cells[kFeatures];
    for (int i = 0; i < kFeatures; ++i) {
      bins[i] = columns.bins + features_.first[first + i] * columns.line_size;
      cells[i] = kIsEven ? cells_ + (first + i) * kSpacing : cells_ + first_cell_[first + i];
    }
    for (; row + kRows <= stop; row += kRows) {
      uint64_t words[kFeatures];
      for (int i = 0; i < kFeatures; ++i) std::memcpy(words + i, bins[i] + row, sizeof(uint64_t));
#pragma GCC unroll 8
      for (int nth = 0; nth < kRows; ++nth) {
        const Cell addend = ToCell(gradients[row + nth]);
        for (int i = 0; i < kFeatures; ++i) AddToCell<Bin>(cells[i], words[i], nth, addend);
      }
    }
    for (; row < stop; ++row) {
      for (int i = 0; i < kFeatures; ++i) cells[i][bins[i][row]] += ToCell(gradients[row]);
    }
  }

  template <bool kOverwrites>
  void Flush(int64_t* histogram) const {
    for (int64_t at = 0; at < features_.size(); ++at) {
      const int32_t feature = features_.first[at];
      int64_t* sums = histogram + 3 * int64_t{first_bin_[feature]};
      Cell* cells = cells_ + first_cell_[at];
      for (const Cell* end = cells + BinsOf(feature); cells < end; ++cells, sums += 3) {
        const Cell cell = std::exchange(*cells, Cell{});
        const int64_t parts[] = {cell[0], cell[1] >> kCountBits, cell[1] & kMaxBlockRows};
        for (int i = 0; i < 3; ++i) sums[i] = parts[i] + (kOverwrites ? 0 : sums[i]);
      }
    }
  }

  // A histogram may have padding after a feature, which needs no cells.
  int32_t BinsOf(int32_t feature) const {
    return std::min(first_bin_[feature + 1] - first_bin_[feature], 1 << 8 * sizeof(Bin));
  }

  const int32_t* const first_bin_;
  const Features features_;
  int32_t first_cell_[Tiling::kMostFeatures + 1] = {};
  Cell* cells_;
};

}  // namespace shardfit
