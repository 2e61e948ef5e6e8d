// Dense bins as the grower uses them: it sums a node's histogram a tile of features at a time.
#pragma once

#include "../kernels/search.h"
#include "../kernels/tile.h"
#include "row_lists.h"

namespace shardfit {

// A node may go on drawing, but a tree has no use for the features that it did not draw.
inline bool IsSummed(const Search& search, int32_t at) {
  const Query& root = *search.queries;
  if (search.features[at] < 0) return false;  // padding
  return search.rules.draws_by_node || Ticket(root.key, search.features[at]) <= root.cutoff;
}

template <class Bin>
class DenseTable {
 public:
  using Part = Features;
  static constexpr int64_t kWidth = 3;

  // `pool` has a histogram of `n_bins` for each slot.
  DenseTable(const Search& search, Dense<Bin> by_row, Dense<Bin> by_column, const Pair* gradients,
             int64_t* pool, int64_t n_bins, Team& team)
      : search_(search),
        by_row_(by_row),
        by_column_(by_column),
        gradients_(gradients),
        pool_(pool),
        n_bins_(n_bins),
        team_(team),
        tiling_(Summed(search)) {}

  int64_t n_parts() const { return tiling_.size(); }
  Part part(int64_t index) const { return tiling_[index]; }
  Features summed() const { return tiling_.size() ? tiling_.all() : Features{}; }

  bool HasSums(const Bud& bud) const { return bud.query.slot >= 0; }

  int64_t* SumsOf(const Bud& bud, int32_t at) const {
    return pool_ + (bud.query.slot * n_bins_ + search_.first_bin[at]) * kWidth;
  }

  // Gives `use` a function that sets a byte for the side of each row of a chunk.
  template <class Use>
  void WithSides(const Split& split, int32_t at, const int32_t* rows, int64_t,
                 const Use& use) const {
    const auto goes_left = GoesLeftByBin(split, search_.BinsOf(at));
    const Bin* column = by_column_.bins + at * by_column_.line_size;
    use([&](int64_t first, int64_t size, uint8_t* is_left) {
      FindSides(column, goes_left.data(), rows + first, size, is_left);
    });
  }

  // Sums a node from its rows, and takes that off a sibling, which holds their parent's sums.
  // Up to `sharers` threads may help. `then` gets each finished part, while that is cached.
  void Sum(Bud& bud, const int32_t* rows, Bud* sibling, int64_t sharers,
           const std::function<void(Bud&, Part)>& then) const {
    struct TileProgress {
      SpinLock lock;
      int64_t n_flushed = 0;
    };
    const int64_t size = bud.rows.size, n_tiles = tiling_.size();
    const int64_t block_rows = sharers > 1 ? tiling_.BlockRows(size, sharers) : kMaxBlockRows;
    const int64_t n_blocks = std::max<int64_t>((size + block_rows - 1) / block_rows, 1);
    const bool has_every_row = bud.depth == 0 && size > 0 && rows[size - 1] == size - 1;
    std::vector<TileProgress> progress(n_tiles);

    team_.For(n_blocks * n_tiles, [&](int64_t task) {
      const int64_t block = task / n_tiles, tile = task % n_tiles;
      const int64_t begin = size * block / n_blocks, end = size * (block + 1) / n_blocks;
      const Tile<Bin> cells(search_.first_bin, tiling_[tile]);
      if (has_every_row) {
        cells.AddRun(by_column_, gradients_, begin, end);
      } else {
        cells.AddRows(by_row_, gradients_, rows + begin, end - begin);
      }
      {
        std::lock_guard<SpinLock> lock(progress[tile].lock);
        cells.FlushInto(SumsOf(bud, 0), progress[tile].n_flushed == 0);
        if (++progress[tile].n_flushed < n_blocks) return;
      }
      then(bud, tiling_[tile]);
      if (!sibling) return;
      Subtract(*sibling, bud, tiling_[tile]);
      then(*sibling, tiling_[tile]);
    });
  }

  void Subtract(const Bud& from, const Bud& part, Features features) const {
    RunVectorised([&] {
      for (const int32_t at : features) {
        int64_t* sums = SumsOf(from, at);
        std::transform(sums, SumsOf(from, at + 1), SumsOf(part, at), sums, std::minus());
      }
    });
  }

  // Calls `then(at)` after each feature that it searches.
  template <class Then>
  void Show(const Bud& bud, Part features, SplitFinder<OneOutput>& finder, const Then& then) const {
    for (const int32_t at : features) {
      if (!finder.Wants(search_.features[at])) continue;
      finder.Search(search_.features[at], search_.kinds[at],
                    {SumsOf(bud, at), nullptr, search_.BinsOf(at)});
      then(at);
    }
  }

  // Of the rows that this worker has summed.
  Bud::Sums TotalOf(const Bud& bud, Part features) const {
    Bud::Sums total = {};
    const int32_t at = *features.first;
    for (int64_t bin = 0; bin < search_.BinsOf(at); ++bin) {
      AddTo(total, SumsOf(bud, at) + bin * kWidth);
    }
    return total;
  }

  std::vector<int64_t> CopyOfSums(const Bud& bud, int32_t at) const {
    return {SumsOf(bud, at), SumsOf(bud, at + 1)};
  }

 private:
  static std::vector<int32_t> Summed(const Search& search) {
    std::vector<int32_t> features;
    for (int32_t at = 0; at < search.n_features; ++at) {
      if (IsSummed(search, at)) features.push_back(at);
    }
    return features;
  }

  const Search& search_;
  const Dense<Bin> by_row_, by_column_;
  const Pair* const gradients_;
  int64_t* const pool_;
  const int64_t n_bins_;
  Team& team_;
  const Tiling tiling_;
};

}  // namespace shardfit
