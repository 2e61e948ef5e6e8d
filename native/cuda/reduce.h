// Merges a value from each of a block's threads. They form a square: values are merged along its
// sides, then across them. Each of these lives in shared memory, and takes two phases to fill.
#pragma once

#include "block.h"

namespace shardfit::gpu {

constexpr int kSide = 16, kSquare = kSide * kSide;

// A thread's share of some items: a run of neighbours, so that the threads are in their order.
struct Share {
  int begin, end;

  SHARDFIT_DEVICE Share(int thread, int n_items)
      : begin(Min<int>(thread * DivideUp(n_items, kSquare), n_items)),
        end(Min<int>(begin + DivideUp(n_items, kSquare), n_items)) {}
};

// Each thread sets its entry, then calls `AddUp`.
template <class Value>
struct RunningSums {
  Value entries[kSquare], of_side[kSide];

  SHARDFIT_DEVICE void AddUp(int side) {
    if (side >= kSide) return;
    Value so_far{};
    for (int thread = side * kSide; thread < (side + 1) * kSide; ++thread) {
      const Value own = entries[thread];
      entries[thread] = so_far;
      so_far = so_far + own;
    }
    of_side[side] = so_far;
  }

  SHARDFIT_DEVICE Value Before(int thread) const {
    return OfSides(thread / kSide) + entries[thread];
  }

  SHARDFIT_DEVICE Value Total() const { return OfSides(kSide); }

  SHARDFIT_DEVICE Value OfSides(int count) const {
    Value sum{};
    for (int side = 0; side < count; ++side) sum = sum + of_side[side];
    return sum;
  }
};

// Each thread sets its entry, then calls `RunHeat`. Of equal entries, the lowest thread's wins.
template <class Entry>
struct Contest {
  Entry entries[kSquare], finalists[kSide];

  SHARDFIT_DEVICE void RunHeat(int thread) {
    if (thread < kSide) finalists[thread] = BestOf(entries + thread * kSide);
  }

  SHARDFIT_DEVICE Entry Winner() const { return BestOf(finalists); }

  SHARDFIT_DEVICE static Entry BestOf(const Entry* side) {
    int best = 0;
    for (int at = 1; at < kSide; ++at) best = side[at].Beats(side[best]) ? at : best;
    return side[best];
  }
};

}  // namespace shardfit::gpu
