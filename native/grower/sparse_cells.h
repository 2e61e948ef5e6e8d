// Reads a sparse table's stored cells, by row or by column, to sum them or to find rows' sides.
#pragma once

#include "dense_table.h"
#include "stored_sums.h"

namespace shardfit {

template <class Bin>
class SparseCells {
 public:
  using Sums = Bud::Sums;

  SparseCells(const Search& search, Sparse<Bin> by_row, Sparse<Bin> by_column,
              const Pair* gradients)
      : search_(search), by_row_(by_row), by_column_(by_column), gradients_(gradients) {}

  int32_t ZeroBin(int32_t at) const { return by_column_.zero_bins[at]; }
  int64_t CountOf(int32_t at) const { return by_column_.starts[at + 1] - by_column_.starts[at]; }

  template <class Use>
  void WithSides(const Split& split, int32_t at, const int32_t* rows, int64_t n_rows,
                 const Use& use) const {
    const auto goes_left = GoesLeftByBin(split, search_.BinsOf(at));
    const int64_t begin = by_column_.starts[at], end = by_column_.starts[at + 1];
    if (n_rows * kStepsToFindCell < end - begin) {
      return use([&](int64_t first, int64_t size, uint8_t* is_left) {
        for (int64_t i = 0; i < size; ++i) is_left[i] = goes_left[by_row_.At(rows[first + i], at)];
      });
    }
    auto& scratch = OwnScratch<Marks>().bytes;  // all zero between uses
    Widen(scratch, by_row_.n_lines);
    uint8_t *const turns = scratch.data(), usual = goes_left[by_column_.zero_bins[at]];
    for (int64_t cell = begin; cell < end; ++cell) {
      turns[by_column_.indices[cell]] = goes_left[by_column_.bins[cell]] ^ usual;
    }
    use([&](int64_t first, int64_t size, uint8_t* is_left) {
      for (int64_t i = 0; i < size; ++i) is_left[i] = turns[rows[first + i]] ^ usual;
    });
    for (int64_t cell = begin; cell < end; ++cell) turns[by_column_.indices[cell]] = 0;
  }

  Sums TotalOf(const int32_t* rows, int64_t n_rows) const {
    Sums total{0, 0, n_rows};
    for (int64_t i = 0; i < n_rows; ++i) {
      total[0] += gradients_[rows[i]].gradient;
      total[1] += gradients_[rows[i]].hessian;
    }
    return total;
  }

  // Calls `use(bin, sums)` by rising bin, which is the order of a column's cells.
  // A row that was not drawn has a Hessian of 0.
  template <class Use>
  void SumColumn(int32_t at, const Use& use) const {
    const Sparse<Bin> columns = by_column_;
    for (int64_t cell = columns.starts[at], end = columns.starts[at + 1]; cell < end;) {
      const Bin bin = columns.bins[cell];
      Sums sums = {};
      do {
        const Pair pair = gradients_[columns.indices[cell]];
        sums = {sums[0] + pair.gradient, sums[1] + pair.hessian, sums[2] + (pair.hessian > 0)};
      } while (++cell < end && columns.bins[cell] == bin);
      use(bin, sums);
    }
  }

  // The rows' stored cells in each of `bins`. The cells of other bins are never cleared or read.
  void SumRows(const int32_t* rows, int64_t n_rows, int32_t first, int32_t stop,
               const std::vector<int32_t>& bins, Sums* sums) const {
    const int32_t *const first_bin = search_.first_bin, offset = first_bin[first];
    auto& scratch = OwnScratch<std::vector<WrappingCell>>();
    Widen(scratch, first_bin[stop] - offset);
    WrappingCell* const cells = scratch.data();
    const Sparse<Bin> matrix = by_row_;

    if (n_rows == 0) std::fill_n(sums, bins.size(), Sums{});
    for (int64_t start = 0; start < n_rows; start += kMaxBlockRows) {
      for (const int32_t bin : bins) cells[bin - offset] = WrappingCell{};
      for (int64_t i = start; i < std::min(start + kMaxBlockRows, n_rows); ++i) {
        PrefetchRow(rows, i, n_rows);
        const auto addend = WrappingCell(ToCell(gradients_[rows[i]]));
        matrix.ForEachStored(rows[i], first, stop, [&](int32_t at, Bin bin) {
          cells[first_bin[at] - offset + bin] += addend;
        });
      }
      for (size_t place = 0; place < bins.size(); ++place) {
        const Cell cell = Cell(cells[bins[place] - offset]);
        const Sums before = start ? sums[place] : Sums{};
        sums[place] = {before[0] + cell[0], before[1] + (cell[1] >> kCountBits),
                       before[2] + (cell[1] & kMaxBlockRows)};
      }
    }
  }

  // Of a node's rows, in the features from `first` to `stop`.
  SHARDFIT_APART StoredSums SumStored(const Bud& bud, const int32_t* rows, int32_t first,
                                      int32_t stop) const {
    const int32_t* const first_bin = search_.first_bin;
    const StoredSums sums(first_bin[first], first_bin[stop]);
    if (bud.depth == 0) {
      for (int32_t at = first; at < stop; ++at) {
        if (!IsSummed(search_, at)) continue;
        SumColumn(at, [&](Bin bin, const Sums& own) {
          if (own.back() > 0) sums.Add(first_bin[at] + bin, own);
        });
      }
      return sums;
    }
    const Sparse<Bin> matrix = by_row_;
    const bool has_all = search_.rules.draws_by_node || search_.queries->cutoff == UINT32_MAX;
    for (int64_t i = 0, n_rows = bud.rows.size; i < n_rows; ++i) {
      PrefetchRow(rows, i, n_rows);
      const Sums addend{gradients_[rows[i]].gradient, gradients_[rows[i]].hessian, 1};
      matrix.ForEachStored(rows[i], first, stop, [&](int32_t at, Bin bin) {
        if (has_all || IsSummed(search_, at)) sums.Add(first_bin[at] + bin, addend);
      });
    }
    return sums;
  }

 private:
  using WrappingCell = uint64_t __attribute__((vector_size(16)));
  static constexpr int64_t kStepsToFindCell = 16, kPrefetchRows = 4;

  struct Marks {
    std::vector<uint8_t> bytes;
  };

  __attribute__((always_inline)) void PrefetchRow(const int32_t* rows, int64_t done,
                                                  int64_t n_rows) const {
    const int64_t ahead = rows[std::min(done + kPrefetchRows, n_rows - 1)];
    __builtin_prefetch(by_row_.starts + rows[std::min(done + 2 * kPrefetchRows, n_rows - 1)]);
    __builtin_prefetch(gradients_ + ahead);
    for (int64_t cell = by_row_.starts[ahead]; cell < by_row_.starts[ahead + 1]; cell += 16) {
      __builtin_prefetch(by_row_.indices + cell);
      __builtin_prefetch(by_row_.bins + cell);
    }
  }

  const Search& search_;
  const Sparse<Bin> by_row_, by_column_;
  const Pair* const gradients_;
};

}  // namespace shardfit
