// Finds each node's best split in its histogram, for one output. `SearchNumbers`, and
// `SearchCategories` in categories.h, find each feature's best. `PickSplit` takes the best of
// those.
#pragma once

#include "gain.h"
#include "reduce.h"

namespace shardfit::gpu {

// One node's sums for one feature.
struct Feature {
  const Sums* bins;
  int32_t n_bins, number, kind;
};

// What the searches of histograms share. They have a block for each node and feature.
struct Search {
  static constexpr int kThreads = kSquare;

  const Sums* pool;
  const Query* queries;
  const int32_t *offsets, *features, *kinds;
  const Rules* rules;
  Found* found;  // (nodes, features); not written for a query with no node
  int64_t n_bins, n_features;

  SHARDFIT_DEVICE Feature FeatureOf(const Query& query, int64_t at) const {
    const Sums* bins = pool + query.slot * n_bins + offsets[at];
    return {bins, offsets[at + 1] - offsets[at], features[at], kinds[at]};
  }
};

// Each thread takes a run of the bins after the missing one.
struct SearchNumbers : Search {
  struct Shared {
    RunningSums<Sums> running;
    Contest<Candidate> contest;
  };

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const Query& query = queries[block.index / n_features];
    if (query.slot < 0) return;
    const Feature feature = FeatureOf(query, block.index % n_features);
    if (feature.kind == kCategory) return;
    const Sums missing = feature.n_bins > 0 ? feature.bins[kMissingBin] : Sums{};
    const int n_values = Max(feature.n_bins - 1, 0);
    auto judge_of = [&](const Shared& shared) {
      return Judge(*rules, query, shared.running.Total() + missing, feature.number, feature.kind);
    };

    block.Phase([&](int thread, Shared& shared) {
      const Share share(thread, n_values);
      Sums sums{};
      for (int bin = share.begin + 1; bin <= share.end; ++bin) sums = sums + feature.bins[bin];
      shared.running.entries[thread] = sums;
    });
    block.Phase([&](int thread, Shared& shared) { shared.running.AddUp(thread); });
    block.Phase([&](int thread, Shared& shared) {
      const Share share(thread, n_values);
      const Judge judge = judge_of(shared);
      Candidate best{};
      Sums below = shared.running.Before(thread);
      for (int bin = share.begin + 1; bin <= share.end; ++bin) {
        below = below + feature.bins[bin];
        const int64_t rows = feature.bins[bin].rows;
        if (rows == 0) continue;
        if (judge.draws_thresholds() && !judge.Draws(below, missing, rows, RowsAfter(feature, bin)))
          continue;
        judge.TryThreshold(best, below, missing, bin);
      }
      shared.contest.entries[thread] = best;
    });
    block.Phase([&](int thread, Shared& shared) { shared.contest.RunHeat(thread); });
    block.Phase([&](int thread, Shared& shared) {
      if (thread > 0) return;
      const Candidate best = shared.contest.Winner();
      found[block.index] = judge_of(shared).OnNumber(best, NextFilled(feature, best), missing);
    });
  }

  // Those of the next filled bin, or 0 if there is none.
  SHARDFIT_DEVICE static int64_t RowsAfter(const Feature& feature, int bin) {
    while (++bin < feature.n_bins) {
      if (feature.bins[bin].rows > 0) return feature.bins[bin].rows;
    }
    return 0;
  }

  SHARDFIT_DEVICE static int NextFilled(const Feature& feature, const Candidate& best) {
    for (int bin = best.place + 1; best.gain > 0 && bin < feature.n_bins; ++bin) {
      if (feature.bins[bin].rows > 0) return bin;
    }
    return best.place + 1;
  }
};

// The splits of a batch's nodes, each with room for a set.
struct Splits {
  static constexpr int64_t kHeadWidth = sizeof(Split) / sizeof(int64_t);
  static constexpr int64_t kFoundWidth = sizeof(Found) / sizeof(int64_t);

  int64_t* words;
  int64_t width;

  constexpr int64_t set_width() const { return width - kFoundWidth; }

  SHARDFIT_DEVICE Split& Head(int64_t node) const {
    return *reinterpret_cast<Split*>(words + node * width);
  }

  SHARDFIT_DEVICE int64_t* Set(int64_t node) const { return words + node * width + kHeadWidth; }

  SHARDFIT_DEVICE void Write(int64_t node, const Found& found) const {
    Head(node) = found.head;
    Sums* sums = reinterpret_cast<Sums*>(Set(node) + set_width());
    sums[0] = found.left, sums[1] = found.right;
  }
};

// A block for each node. It leaves the set empty.
struct PickSplit {
  static constexpr int kThreads = kSquare;

  struct Entry : Merit {
    int64_t at;
  };

  using Shared = Contest<Entry>;

  const Query* queries;
  const Found* found;
  int64_t n_found;  // for each node
  Splits splits;

  // Where none gains, the first record stands, which holds the node's sums.
  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const bool is_node = queries[block.index].slot >= 0;
    const Found* own = found + block.index * n_found;
    block.Phase([&](int thread, Shared& contest) {
      Entry best{};
      for (int64_t at = thread; is_node && at < n_found; at += kThreads) {
        const Entry entry{Merit::Of(own[at].head), at};
        if (entry.Beats(best)) best = entry;
      }
      contest.entries[thread] = best;
      for (int at = thread; at < splits.set_width(); at += kThreads)
        splits.Set(block.index)[at] = 0;
    });
    block.Phase([&](int thread, Shared& contest) { contest.RunHeat(thread); });
    block.Phase([&](int thread, Shared& contest) {
      if (thread == 0) splits.Write(block.index, is_node ? own[contest.Winner().at] : Found{});
    });
  }
};

}  // namespace shardfit::gpu
