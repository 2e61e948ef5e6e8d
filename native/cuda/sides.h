// Says which rows go right, a byte for each row: for sparse rows, and for the `feature` mode.
#pragma once

#include "batch.h"
#include "matrix.h"

namespace shardfit::gpu {

// For the rows of a batch's segments.
template <class Bin>
struct SidesOfSplits {
  static constexpr int kThreads = 256;

  struct Shared {};

  Batch batch;
  Matrix<Bin> matrix;
  const int32_t* rows;
  Tests tests;
  uint8_t* sides;  // all zero at the start

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      block.Phase([&](int thread, Shared&) {
        const Test<int32_t> test = tests.Of(piece.node);
        for (int64_t at = thread; at < piece.size; at += kThreads) {
          const int32_t row = rows[piece.start + at];
          sides[row] = !GoesLeft(test, tests.SetOf(piece.node), matrix.At(row, test.feature));
        }
      });
    });
  }
};

// A thread for every row, at the node that it has reached.
template <class Bin>
struct SidesOfNodes {
  static constexpr int kThreads = 256;

  struct Shared {};

  Matrix<Bin> matrix;
  const int32_t* reached;
  const Node* nodes;
  const int32_t* sets;
  uint8_t* sides;
  int64_t n_rows;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    block.Phase([&](int thread, Shared&) {
      const int64_t row = block.index * kThreads + thread;
      if (row >= n_rows) return;
      const Node node = nodes[reached[row]];
      sides[row] =
          node.left > 0 && !GoesLeft(node, sets + node.set_start, matrix.At(row, node.feature));
    });
  }
};

}  // namespace shardfit::gpu
