// Moves each node's left rows to its front, in order, in two kernels.
//
// The first copies the row indices aside, marked with their side, and counts each piece's lefts.
// The second adds up the counts of a node's earlier pieces, and moves the rows back to their
// places.
#pragma once

#include "batch.h"

namespace shardfit::gpu {

// What the two kernels share.
struct Partition {
  static constexpr int kThreads = 256, kRowsEach = 8, kTile = kThreads * kRowsEach;

  Batch batch;
  int32_t* rows;
  int32_t* marked;        // as `rows`, with the bits of a right row flipped
  uint32_t* piece_lefts;  // at slice + node, which no two pieces have in common
  uint32_t* node_lefts;   // all zero at the start
};

template <class Bin>
struct MarkSides : Partition {
  struct Shared {
    uint32_t n_lefts;
  };

  const Bin* columns;
  int64_t column_size;
  Tests tests;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      block.Phase([&](int thread, Shared& shared) {
        if (thread == 0) shared.n_lefts = 0;
      });
      block.Phase(
          [&](int thread, Shared& shared) { AtomicAdd(shared.n_lefts, Mark(thread, piece)); });
      block.Phase([&](int thread, Shared& shared) {
        if (thread > 0) return;
        piece_lefts[block.index + piece.node] = shared.n_lefts;
        AtomicAdd(node_lefts[piece.node], shared.n_lefts);
      });
    });
  }

  // Returns how many of this thread's rows go left.
  SHARDFIT_DEVICE uint32_t Mark(int thread, const Piece& piece) const {
    const Test<int32_t> test = tests.Of(piece.node);
    const int64_t* set = tests.SetOf(piece.node);
    const Bin* column = columns + test.feature * column_size;
    const int32_t* piece_rows = rows + piece.start;
    const uint32_t size = piece.size;
    uint32_t n_lefts = 0;
    for (uint32_t at = thread; at < size; at += kTile) {
      int32_t row[kRowsEach];
      Bin bin[kRowsEach];
      SHARDFIT_UNROLL
      for (int i = 0; i < kRowsEach; ++i) row[i] = piece_rows[Min(at + i * kThreads, size - 1)];
      SHARDFIT_UNROLL
      for (int i = 0; i < kRowsEach; ++i) bin[i] = column[row[i]];
      SHARDFIT_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        if (at + i * kThreads >= size) break;
        const bool is_left = GoesLeft(test, set, bin[i]);
        marked[piece.start + at + i * kThreads] = is_left ? row[i] : ~row[i];
        n_lefts += is_left;
      }
    }
    return n_lefts;
  }
};

struct MoveRows : Partition {
  static constexpr int kWords = kTile / kWarp;

  struct Shared {
    int32_t marked[kTile];
    uint32_t is_left[kWords];           // a bit for each of the tile's rows
    uint32_t lefts_before[kWords + 1];  // in the node, before each word's rows
    uint32_t lefts_so_far;              // and before the tile
  };

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    batch.ForEachPiece(block.index, [&](const Piece& piece) {
      block.Phase([&](int thread, Shared& shared) {
        if (thread == 0) shared.lefts_so_far = 0;
      });
      block.Phase([&](int thread, Shared& shared) {
        uint32_t n_lefts = 0;
        for (int64_t slice = piece.first_slice + thread; slice < block.index; slice += kThreads) {
          n_lefts += piece_lefts[slice + piece.node];
        }
        AtomicAdd(shared.lefts_so_far, n_lefts);
      });
      const int32_t end = piece.start + piece.size;
      for (Piece tile = piece; tile.start < end; tile.start += tile.size) {
        tile.size = Min(end - tile.start, kTile);
        block.Phase([&](int thread, Shared& shared) { Load(thread, shared, tile); });
        block.Phase([&](int thread, Shared& shared) { Count(thread, shared); });
        block.Phase([&](int thread, Shared& shared) { Place(thread, shared, tile); });
      }
    });
  }

  SHARDFIT_DEVICE void Load(int thread, Shared& shared, const Piece& tile) const {
    int32_t row[kRowsEach];
    SHARDFIT_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      const int at = thread + i * kThreads;
      row[i] = at < tile.size ? marked[tile.start + at] : -1;
    }
    SHARDFIT_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      const int at = thread + i * kThreads;
      shared.marked[at] = row[i];
      Vote(shared.is_left[at / kWarp], at % kWarp, row[i] >= 0);
    }
  }

  SHARDFIT_DEVICE static void Count(int thread, Shared& shared) {
    if (thread > kWords) return;
    uint32_t n_lefts = shared.lefts_so_far;
    for (int word = 0; word < thread; ++word) n_lefts += CountOnes(shared.is_left[word]);
    shared.lefts_before[thread] = n_lefts;
  }

  SHARDFIT_DEVICE void Place(int thread, Shared& shared, const Piece& tile) const {
    const int64_t node_start = batch.segments[tile.node].start, all_lefts = node_lefts[tile.node];
    const uint32_t earlier_lanes = (1u << thread % kWarp) - 1;
    for (int at = thread; at < tile.size; at += kThreads) {
      const int word = at / kWarp;
      const int64_t lefts =
          shared.lefts_before[word] + CountOnes(shared.is_left[word] & earlier_lanes);
      const int32_t row = shared.marked[at];
      // A right row moves up by as many places as there are left rows after it.
      const int64_t place = row >= 0 ? node_start + lefts : tile.start + at + all_lefts - lefts;
      rows[place] = row >= 0 ? row : ~row;
    }
    if (thread == 0) shared.lefts_so_far = shared.lefts_before[kWords];
  }
};

}  // namespace shardfit::gpu
