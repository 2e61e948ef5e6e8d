// Stores each built histogram in the pool, and turns its parent's into its sibling's.
#pragma once

#include "block.h"

namespace shardfit::gpu {

// A block for each node and run of its sums.
struct Subtract {
  static constexpr int kThreads = 256, kRun = 8 * kThreads;

  struct Shared {};

  int64_t* pool;
  const int64_t* built;
  const int32_t *slots, *parent_slots;
  int64_t n_sums;  // in a histogram

  constexpr int64_t n_runs() const { return DivideUp(n_sums, kRun); }

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const int64_t node = block.index / n_runs(), start = block.index % n_runs() * kRun;
    const int64_t slot = slots[node], parent_slot = parent_slots[node];
    if (slot < 0) return;
    block.Phase([&](int thread, Shared&) {
      for (int64_t at = start + thread; at < Min(start + kRun, n_sums); at += kThreads) {
        const int64_t sum = built[node * n_sums + at];
        pool[slot * n_sums + at] = sum;
        if (parent_slot >= 0) pool[parent_slot * n_sums + at] -= sum;
      }
    });
  }
};

}  // namespace shardfit::gpu
