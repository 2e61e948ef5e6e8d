// Sums a batch of nodes' sparse rows by bin: adds the stored cells, then gives each feature's zero
// bin the rest of its node. A row's cells seldom meet another's, so the atomics are global.
#pragma once

#include "batch.h"
#include "matrix.h"
#include "reduce.h"

namespace shardfit::gpu {

// The rows of a batch, and what each adds to a bin.
struct BatchRows {
  Batch batch;
  const int32_t *rows, *gradients;
  int64_t width;  // of sums: the gradients' entries, then the count

  SHARDFIT_DEVICE int64_t Term(int64_t row, int64_t column) const {
    return column + 1 < width ? gradients[row * (width - 1) + column] : 1;
  }
};

// Adds up each node's rows. A block for each slice.
struct SumNodes : BatchRows {
  static constexpr int kThreads = kSquare;

  using Shared = RunningSums<int64_t>;

  int64_t* totals;  // all zero at the start

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      for (int64_t column = 0; column < width; ++column) {
        block.Phase([&](int thread, Shared& running) {
          int64_t sum = 0;
          for (int64_t at = thread; at < piece.size; at += kThreads) {
            sum += Term(rows[piece.start + at], column);
          }
          running.entries[thread] = sum;
        });
        block.Phase([&](int thread, Shared& running) { running.AddUp(thread); });
        block.Phase([&](int thread, Shared& running) {
          if (thread == 0) AtomicAdd(totals[piece.node * width + column], running.Total());
        });
      }
    });
  }
};

struct Histograms {
  int64_t* sums;
  const int32_t* offsets;
  int64_t n_bins;
};

// A block for each slice, and a warp to a row.
template <class Bin>
struct AddStoredCells : BatchRows {
  static constexpr int kThreads = 1024;

  struct Shared {};

  Sparse<Bin> matrix;
  Histograms histograms;  // all zero at the start

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      int64_t* histogram = histograms.sums + piece.node * histograms.n_bins * width;
      block.Phase([&](int thread, Shared&) {
        for (int64_t at = thread / kWarp; at < piece.size; at += kThreads / kWarp) {
          AddRow(rows[piece.start + at], thread % kWarp, histogram);
        }
      });
    });
  }

  SHARDFIT_DEVICE void AddRow(int64_t row, int lane, int64_t* histogram) const {
    for (int64_t cell = matrix.starts[row] + lane; cell < matrix.starts[row + 1]; cell += kWarp) {
      const int64_t bin = int64_t{histograms.offsets[matrix.indices[cell]]} + matrix.bins[cell];
      for (int64_t column = 0; column < width; ++column) {
        AtomicAdd(histogram[bin * width + column], Term(row, column));
      }
    }
  }
};

// A thread for each node, feature and column of the sums.
struct FillZeroBins {
  static constexpr int kThreads = 256;

  struct Shared {};

  Histograms histograms;
  const int32_t* zero_bins;
  const int64_t* totals;
  int64_t n_nodes, n_features, width;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    block.Phase([&](int thread, Shared&) {
      const int64_t index = block.index * kThreads + thread, column = index % width;
      const int64_t feature = index / width % n_features, node = index / width / n_features;
      if (node >= n_nodes || totals[node * width + width - 1] == 0) return;
      int64_t* sums = histograms.sums + node * histograms.n_bins * width + column;
      const int64_t first = histograms.offsets[feature], end = histograms.offsets[feature + 1];
      int64_t rest = totals[node * width + column];
      for (int64_t bin = first; bin < end; ++bin) rest -= sums[bin * width];
      sums[(first + zero_bins[feature]) * width] += rest;
    });
  }
};

}  // namespace shardfit::gpu
