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
      : search_(search),
        by_row_(by_row),
        by_column_(by_column),
        gradients_(gradients),
        row_cells_(by_row.starts[by_row.n_lines] / std::max<int64_t>(by_row.n_lines, 1) + 1),
        rows_ahead_(std::clamp<int64_t>(kCellsAhead / row_cells_, 4, 32)) {}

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
        sums[place] = Plus(start ? sums[place] : Sums{}, cells[bins[place] - offset]);
      }
    }
  }

  // How many blocks of these rows are each worth a whole histogram, if that stays cached.
  int64_t BlocksIn(int64_t n_rows) const {
    return n_bins() > kCachedBins ? 0 : n_rows * row_cells_ / (2 * n_bins() + 1);
  }

  // Threads share the rows and not the features, so each row is fetched once.
  std::vector<Sums> SumWholeRows(const int32_t* rows, int64_t n_rows, int64_t sharers,
                                 Team& team) const {
    const int64_t n_blocks = std::max((n_rows + kMaxBlockRows - 1) / kMaxBlockRows,
                                      std::min(2 * sharers, BlocksIn(n_rows)));
    std::vector<Sums> sums(n_bins());
    SpinLock sums_lock;
    team.For(n_blocks, [&](int64_t block) {
      auto& cells = OwnScratch<std::vector<WrappingCell>>();
      Widen(cells, n_bins());
      std::fill_n(cells.begin(), n_bins(), WrappingCell{});
      const int64_t begin = n_rows * block / n_blocks, end = n_rows * (block + 1) / n_blocks;
      AddWholeRows(rows + begin, end - begin, cells.data());
      std::lock_guard<SpinLock> lock(sums_lock);
      std::transform(sums.begin(), sums.end(), cells.begin(), sums.begin(), Plus);
    });
    return sums;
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
  static constexpr int64_t kStepsToFindCell = 16, kCellsAhead = 256, kCachedBins = 1 << 16;

  struct Marks {
    std::vector<uint8_t> bytes;
  };

  int64_t n_bins() const { return search_.first_bin[search_.n_features]; }

  static Sums Plus(const Sums& sums, WrappingCell more) {
    const Cell cell = Cell(more);
    return {sums[0] + cell[0], sums[1] + (cell[1] >> kCountBits),
            sums[2] + (cell[1] & kMaxBlockRows)};
  }

  void AddWholeRows(const int32_t* rows, int64_t n_rows, WrappingCell* cells) const {
    const int32_t* const first_bin = search_.first_bin;
    const Sparse<Bin> matrix = by_row_;
    for (int64_t i = 0; i < n_rows; ++i) {
      PrefetchRow(rows, i, n_rows);
      const auto addend = WrappingCell(ToCell(gradients_[rows[i]]));
      for (int64_t at = matrix.starts[rows[i]], end = matrix.starts[rows[i] + 1]; at < end; ++at) {
        cells[first_bin[matrix.indices[at]] + matrix.bins[at]] += addend;
      }
    }
  }

  __attribute__((always_inline)) void PrefetchRow(const int32_t* rows, int64_t done,
                                                  int64_t n_rows) const {
    const int64_t ahead = rows[std::min(done + rows_ahead_, n_rows - 1)];
    __builtin_prefetch(by_row_.starts + rows[std::min(done + 2 * rows_ahead_, n_rows - 1)]);
    __builtin_prefetch(gradients_ + ahead);
    const int64_t end = by_row_.starts[ahead + 1];
    for (int64_t cell = by_row_.starts[ahead]; cell < end; cell += 16) {
      __builtin_prefetch(by_row_.indices + cell);
      __builtin_prefetch(by_row_.bins + cell);
    }
    __builtin_prefetch(by_row_.indices + end);  // a short row often crosses a cache line
  }

  const Search& search_;
  const Sparse<Bin> by_row_, by_column_;
  const Pair* const gradients_;
  const int64_t row_cells_, rows_ahead_;  // a usual row's, and how far to prefetch
};

}  // namespace shardfit
