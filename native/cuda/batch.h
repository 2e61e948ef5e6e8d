// Shares a batch's rows out among blocks. The host never learns the nodes' sizes, so it starts a
// fixed number of blocks, and each finds its own slice of the nodes' rows laid end to end.
// A worker has under 2^31 rows, so their positions are 32-bit. Any index of a cell must be 64-bit.
#pragma once

#include "../common/records.h"
#include "reduce.h"

namespace shardfit::gpu {

// The part of one node that lies in one slice.
struct Piece {
  int32_t node, start, size;  // `start` is a position in the array of row indices
  int32_t first_slice;        // that has any of the node
};

struct Batch {
  static constexpr int64_t kLeastSlice = 2048;  // rows; a smaller one is not worth a block's set-up

  const Segment* segments;
  const int32_t* ends;  // the running sum of the segments' sizes
  int64_t n_nodes, n_slices;

  template <class Use>
  SHARDFIT_DEVICE void ForEachPiece(int64_t slice, const Use& use) const {
    const int64_t total = ends[n_nodes - 1];
    const int32_t slice_size = Max(DivideUp(total, n_slices), kLeastSlice);
    const int32_t end = Min((slice + 1) * slice_size, total);
    for (int32_t begin = Min(slice * slice_size, total); begin < end;) {
      const int32_t node = NodeOf(begin), node_begin = ends[node] - segments[node].size;
      const int32_t size = Min(ends[node], end) - begin;
      use(Piece{node, segments[node].start + (begin - node_begin), size, node_begin / slice_size});
      begin += size;
    }
  }

  // Of the batch's nth row.
  SHARDFIT_DEVICE int32_t NodeOf(int32_t nth) const {
    return CountUpTo(ends, int32_t(n_nodes), nth);
  }

  // No node from this one on has a row.
  SHARDFIT_DEVICE int32_t NodesInUse() const { return NodeOf(ends[n_nodes - 1] - 1) + 1; }
};

// Works out a batch's `ends`, in one block.
struct AddUpSizes {
  static constexpr int kThreads = kSquare;

  using Shared = RunningSums<int32_t>;

  const Segment* segments;
  int32_t* ends;
  int32_t n_nodes;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    block.Phase([&](int thread, Shared& running) {
      const Share share(thread, n_nodes);
      int32_t size = 0;
      for (int node = share.begin; node < share.end; ++node) size += segments[node].size;
      running.entries[thread] = size;
    });
    block.Phase([&](int thread, Shared& running) { running.AddUp(thread); });
    block.Phase([&](int thread, Shared& running) {
      const Share share(thread, n_nodes);
      int32_t end = running.Before(thread);
      for (int node = share.begin; node < share.end; ++node)
        ends[node] = end += segments[node].size;
    });
  }
};

// The splits of a batch's nodes, without their sums.
struct Tests {
  const int64_t* words;
  int64_t width;

  SHARDFIT_DEVICE Test<int32_t> Of(int64_t node) const {
    const int64_t* split = words + node * width;
    return {int(split[0]), int(split[1]), int(split[2]), int(split[3])};
  }

  SHARDFIT_DEVICE const int64_t* SetOf(int64_t node) const {
    return words + node * width + sizeof(Split) / sizeof(int64_t);
  }
};

template <class Member>
SHARDFIT_DEVICE bool GoesLeft(const Test<int32_t>& test, const Member* set, int32_t bin) {
  if (test.set_size == 0) return bin == kMissingBin ? test.missing_left : bin <= test.threshold;
  SHARDFIT_KEEP_LOOP
  for (int32_t at = 0; at < test.set_size; ++at) {
    if (set[at] == bin) return true;
  }
  return false;
}

}  // namespace shardfit::gpu
