// Finds each node's best split straight from sparse columns, for one output and features that are
// all numbers. It keeps no histogram of the table, and its scratch is 12 bytes a stored cell.
//
// A column's cells are in order of bin. `SpreadCells` gives each its row's node and gradients, and
// `SearchColumns` walks them with a thread for each node. A long column would hold that thread up,
// so it is summed by bin and node instead, in the room that its cells would have taken.
#pragma once

#include "batch.h"
#include "gain.h"
#include "matrix.h"

namespace shardfit::gpu {

constexpr uint16_t kNoNode = 0xFFFF;  // every byte alike, so that `Queue::Fill` can write it

// Notes each row's node. A block for each slice.
struct MarkNodes {
  static constexpr int kThreads = 256;

  struct Shared {};

  Batch batch;
  const int32_t* rows;
  uint16_t* node_of_row;  // all `kNoNode` at the start

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      block.Phase([&](int thread, Shared&) {
        for (int64_t at = thread; at < piece.size; at += kThreads) {
          node_of_row[rows[piece.start + at]] = piece.node;
        }
      });
    });
  }
};

struct Cell {
  Pair pair;
  uint16_t bin, node;
};

// One feature's part of the scratch.
struct Column {
  Cell* cells;
  Sums* histogram;  // (bins, nodes), or null if the column is too short to have room for it
  int32_t n_cells, n_bins, n_nodes;

  // Adds up a node's next filled bin, and returns it; or `n_bins` after the last. `at` starts at 0.
  SHARDFIT_DEVICE int NextBin(int node, int32_t& at, Sums& sums) const {
    if (histogram) {
      while (at < n_bins && (sums = histogram[int64_t{at} * n_nodes + node]).rows == 0) ++at;
      return at < n_bins ? at++ : n_bins;
    }
    while (at < n_cells && cells[at].node != node) ++at;
    if (at == n_cells) return n_bins;
    const int bin = cells[at].bin;
    for (sums = {}; at < n_cells && cells[at].bin == bin; ++at) {
      if (cells[at].node == node)
        sums = sums + Sums{cells[at].pair.gradient, cells[at].pair.hessian, 1};
    }
    return bin;
  }
};

// What the two kernels share.
struct Columns {
  static constexpr int kThreads = 256;

  struct Shared {};

  Batch batch;
  const int64_t* starts;
  const int32_t* offsets;
  Cell* cells;  // all zero at the start
  int64_t n_features;

  // `n_nodes` is `batch.NodesInUse()`.
  SHARDFIT_DEVICE Column ColumnOf(int64_t at, int32_t n_nodes) const {
    static_assert(sizeof(Sums) == 2 * sizeof(Cell));
    const int64_t first = DivideUp(starts[at], 2), room = starts[at + 1] / 2 - first;
    const int32_t n_bins = offsets[at + 1] - offsets[at];
    Sums* histogram = reinterpret_cast<Sums*>(cells) + first;
    return {cells + starts[at], int64_t{n_bins} * n_nodes <= room ? histogram : nullptr,
            int32_t(starts[at + 1] - starts[at]), n_bins, n_nodes};
  }
};

// A thread for each stored cell.
template <class Bin>
struct SpreadCells : Columns {
  Sparse<Bin> matrix;
  const Pair* gradients;
  const uint16_t* node_of_row;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const int32_t n_nodes = batch.NodesInUse();
    block.Phase([&](int thread, Shared&) {
      const int64_t cell = block.index * kThreads + thread;
      if (cell >= starts[n_features]) return;
      const Column column = ColumnOf(CountUpTo(starts, n_features, cell) - 1, n_nodes);
      const int32_t row = matrix.indices[cell];
      const Cell own{gradients[row], matrix.bins[cell], node_of_row[row]};
      if (!column.histogram) {
        cells[cell] = own;
      } else if (own.node != kNoNode) {
        Sums& sums = column.histogram[int64_t{own.bin} * n_nodes + own.node];
        AtomicAdd(sums.gradient, own.pair.gradient);
        AtomicAdd(sums.hessian, own.pair.hessian);
        AtomicAdd(sums.rows, 1);
      }
    });
  }
};

// A thread for each node and part of the features. Neighbours read the same column.
struct SearchColumns : Columns {
  const Query* queries;
  const int32_t *features, *kinds, *zero_bins;
  const Rules* rules;
  const Sums* totals;
  Found* found;  // (nodes, parts); not written for a query with no node
  int64_t n_parts;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const int32_t n_nodes = batch.NodesInUse();
    block.Phase([&](int thread, Shared&) {
      const int64_t index = block.index * kThreads + thread;
      const int64_t node = index % batch.n_nodes, part = index / batch.n_nodes;
      if (part >= n_parts || queries[node].slot < 0) return;
      Found& best = found[node * n_parts + part];
      best = {Split{}, totals[node], Sums{}};
      if (totals[node].rows == 0 || double(totals[node].rows) < 2 * rules->min_rows) return;
      for (int64_t at = part; at < n_features; at += n_parts) {
        const Judge judge(*rules, queries[node], totals[node], features[at], kinds[at]);
        if (!judge.MayUseFeature()) continue;
        const Found own = BestIn(ColumnOf(at, n_nodes), node, zero_bins[at], judge);
        if (Merit::Of(own.head).Beats(Merit::Of(best.head))) best = own;
      }
    });
  }

  SHARDFIT_DEVICE Found BestIn(const Column& column, int node, int zero_bin,
                               const Judge& judge) const {
    Sums zeros = totals[node], missing{}, stored{};
    for (int32_t at = 0, bin; (bin = column.NextBin(node, at, stored)) < column.n_bins;) {
      zeros = zeros - stored;
      if (bin == kMissingBin) missing = stored;
    }

    Candidate best{};
    Sums below{};
    int32_t at = 0, after_best = 0, stored_bin = column.NextBin(node, at, stored);
    for (bool zeros_wait = zeros.rows > 0; zeros_wait || stored_bin < column.n_bins;) {
      const bool is_zero_bin = zeros_wait && zero_bin < stored_bin;
      const int bin = is_zero_bin ? zero_bin : stored_bin;
      const Sums own = is_zero_bin ? zeros : stored;
      if (!is_zero_bin) stored_bin = column.NextBin(node, at, stored);
      zeros_wait &= !is_zero_bin;
      if (bin == kMissingBin) continue;
      if (after_best <= best.place) after_best = bin;
      below = below + own;
      const int64_t rows_after = zeros_wait && zero_bin < stored_bin ? zeros.rows
                                 : stored_bin < column.n_bins        ? stored.rows
                                                                     : 0;
      if (judge.draws_thresholds() && !judge.Draws(below, missing, own.rows, rows_after)) continue;
      judge.TryThreshold(best, below, missing, bin);
    }
    return judge.OnNumber(best, Max(after_best, best.place + 1), missing);
  }
};

}  // namespace shardfit::gpu
