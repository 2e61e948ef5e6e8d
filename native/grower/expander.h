// Finds the best splits of a node's children: it sorts the node's rows, sums the smaller child's
// histogram, takes the larger's from the parent's, and searches each tile while that is cached.
#pragma once

#include "bud.h"
#include "../kernels/search.h"
#include "../binning/sorting.h"
#include "team.h"
#include "../kernels/tile.h"

namespace shardfit {

// One tree's rows, and the room to work in.
template <class Bin>
struct Ground {
  Dense<Bin> by_row, by_column;
  const Pair* gradients;
  const int32_t* root_rows;  // rising
  int32_t* row_buffers;  // two, which the levels take in turn
  int64_t* pool;
  int64_t n_bins, n_drawn;
};

template <class Bin>
class Expander {
 public:
  // The search's one query is the root's.
  Expander(const Search& search, Ground<Bin> ground, Team& team, int64_t threads)
      : search_(search), ground_(ground), team_(team), threads_(threads), tiling_(Summed(search)) {}

  Bud Root(int64_t slot) const {
    Bud root{*search_.queries, 0, std::vector<int64_t>(search_.split_width)};
    root.query.slot = slot;
    SumAndSearch(root, nullptr);
    if (root.split().gain == 0) {
      const Sums total = Total(root, *tiling_.all().first);
      std::copy(total.begin(), total.end(), search_.TotalAt(root.record.data(), 0));
    }
    return root;
  }

  // The larger child, then the smaller. If the parent kept its histogram, that is the first slot.
  std::array<Bud, 2> Children(const Bud& parent, std::array<int64_t, 2> slots) const {
    SortRows(parent);
    const bool right_is_smaller = parent.SumsOf(true).back() < parent.SumsOf(false).back();
    Bud larger = Child(parent, !right_is_smaller, slots[0]);
    Bud smaller = Child(parent, right_is_smaller, slots[1]);
    if (parent.query.slot >= 0) {
      if (MaySplit(larger)) SumAndSearch(smaller, &larger);
    } else {
      for (Bud* child : {&larger, &smaller}) {
        if (MaySplit(*child)) SumAndSearch(*child, nullptr);
      }
    }
    return {std::move(larger), std::move(smaller)};
  }

 private:
  using Sums = OneOutput::Sums;
  static constexpr int64_t kWidth = 3, kTaskRows = 4 * SortedChunk::kMaxRows;

  // A node may go on drawing, but a tree has no use for the features that it did not draw.
  static std::vector<int32_t> Summed(const Search& search) {
    std::vector<int32_t> features;
    for (int32_t feature = 0; feature < search.n_features; ++feature) {
      const bool is_drawn = Ticket(search.queries->key, feature) <= search.queries->cutoff;
      if (is_drawn || search.rules.draws_by_node) features.push_back(feature);
    }
    return features;
  }

  bool MaySplit(const Bud& bud) const { return bud.query.size >= 2 * search_.rules.min_rows; }

  int32_t* Buffer(int64_t depth) const {
    return ground_.row_buffers + depth % 2 * ground_.by_row.n_lines;
  }

  const int32_t* RowsOf(const Bud& bud) const {
    return (bud.depth == 0 ? ground_.root_rows : Buffer(bud.depth)) + bud.query.start;
  }

  int64_t* Histogram(const Bud& bud, int64_t feature) const {
    return ground_.pool + (bud.query.slot * ground_.n_bins + search_.first_bin[feature]) * kWidth;
  }

  Sums Total(const Bud& bud, int64_t feature) const {
    Sums total = {};
    const int64_t* end = Histogram(bud, feature + 1);
    for (const int64_t* sums = Histogram(bud, feature); sums < end; sums += kWidth) {
      AddTo(total, sums);
    }
    return total;
  }

  Bud Child(const Bud& parent, bool is_right, int64_t slot) const {
    Query query = parent.ChildQuery(is_right, search_.rules, search_.kinds);
    query.slot = slot;
    if (search_.rules.draws_by_node) {
      query.key = ChildKey(query.key, is_right);
      query.cutoff = Cutoff(query.key, ground_.n_drawn, search_.n_features);
    }
    Bud child{query, parent.depth + 1, std::vector<int64_t>(search_.split_width)};
    child.is_right = is_right;
    return child;
  }

  // Chunks land in any order, which no integer sum can tell.
  void SortRows(const Bud& parent) const {
    const int64_t feature = parent.split().feature, size = parent.query.size;
    const auto goes_left =
        GoesLeftByBin(parent.split(), search_.first_bin[feature + 1] - search_.first_bin[feature]);
    const Bin* column = ground_.by_column.bins + feature * ground_.by_column.line_size;
    int32_t* sorted = Buffer(parent.depth + 1) + parent.query.start;
    std::atomic<int64_t> next_left{0}, next_right{parent.SumsOf(false).back()};

    team_.For((size + kTaskRows - 1) / kTaskRows, [&](int64_t task) {
      const int64_t end = std::min((task + 1) * kTaskRows, size);
      for (int64_t at = task * kTaskRows; at < end; at += SortedChunk::kMaxRows) {
        const SortedChunk chunk(column, goes_left.data(), RowsOf(parent) + at,
                                std::min(SortedChunk::kMaxRows, end - at));
        std::copy_n(chunk.left, chunk.n_left, sorted + next_left.fetch_add(chunk.n_left));
        std::copy_n(chunk.right, chunk.n_right, sorted + next_right.fetch_add(chunk.n_right));
      }
    });
  }

  // Sums a node's histogram from its rows. A sibling's slot holds their parent's.
  void SumAndSearch(Bud& bud, Bud* sibling) const {
    struct TileProgress {
      SpinLock lock;
      int64_t n_flushed = 0;
    };
    const int64_t size = bud.query.size, n_tiles = tiling_.size();
    // Each level down has twice the nodes, until every thread has its own.
    const int64_t sharers = threads_ >> std::clamp<int64_t>(bud.depth - 1, 0, 62);
    const int64_t block_rows = sharers > 1 ? tiling_.BlockRows(size, sharers) : kMaxBlockRows;
    const int64_t n_blocks = std::max<int64_t>((size + block_rows - 1) / block_rows, 1);
    const bool has_every_row = bud.depth == 0 && size > 0 && RowsOf(bud)[size - 1] == size - 1;
    std::vector<TileProgress> progress(n_tiles);
    SpinLock best_lock;

    team_.For(n_blocks * n_tiles, [&](int64_t task) {
      const int64_t block = task / n_tiles, tile = task % n_tiles;
      const int64_t begin = size * block / n_blocks, end = size * (block + 1) / n_blocks;
      const Tile<Bin> cells(search_.first_bin, tiling_[tile]);
      if (has_every_row) {
        cells.AddRun(ground_.by_column, ground_.gradients, begin, end);
      } else {
        cells.AddRows(ground_.by_row, ground_.gradients, RowsOf(bud) + begin, end - begin);
      }
      {
        std::lock_guard<SpinLock> lock(progress[tile].lock);
        cells.FlushInto(Histogram(bud, 0), progress[tile].n_flushed == 0);
        if (++progress[tile].n_flushed < n_blocks) return;
      }
      SearchFeatures(bud, tiling_[tile], true, best_lock);
      if (!sibling) return;
      Subtract(*sibling, bud, tiling_[tile]);
      SearchFeatures(*sibling, tiling_[tile], true, best_lock);
    });

    for (Bud* node : {&bud, sibling}) {
      if (!node || node->split().gain > 0 || !search_.rules.draws_by_node) continue;
      SearchFeatures(*node, tiling_.all(), false, best_lock);
    }
  }

  void Subtract(const Bud& from, const Bud& part, Features features) const {
    RunVectorised([&] {
      for (const int32_t feature : features) {
        int64_t* sums = Histogram(from, feature);
        std::transform(sums, Histogram(from, feature + 1), Histogram(part, feature), sums,
                       std::minus());
      }
    });
  }

  void SearchFeatures(Bud& bud, Features features, bool among_drawn, SpinLock& best_lock) const {
    if (!MaySplit(bud)) return;
    auto& record = OwnScratch<std::vector<int64_t>>();
    {
      std::lock_guard<SpinLock> lock(best_lock);
      record = bud.record;  // other tiles' best is a bar that most features fail quickly
    }
    Split& best = search_.SplitAt(record.data(), 0);
    const Sums total = Total(bud, *features.first);
    const Newton newton{search_.rules.l1, bud.query.lowest, bud.query.highest};
    SplitFinder finder(OneOutput({}, 1, kWidth, newton), search_.rules, bud.query,
                       total.data(), search_.shape.set_width, among_drawn, best);
    for (const int32_t feature : features) {
      if (!finder.Wants(feature)) continue;
      const int64_t n_bins = search_.first_bin[feature + 1] - search_.first_bin[feature];
      finder.Search(feature, search_.kinds[feature], {Histogram(bud, feature), nullptr, n_bins});
    }
    std::lock_guard<SpinLock> lock(best_lock);
    search_.KeepBetter(bud.split(), best);
  }

  const Search& search_;
  const Ground<Bin> ground_;
  Team& team_;
  const int64_t threads_;
  const Tiling tiling_;
};

}  // namespace shardfit
