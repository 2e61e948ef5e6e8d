// Splits on a category, for one output: orders the common categories by their mean gradient, and
// tries a run from either end.
//
// A set for every node and feature would take much room. So the search notes only where its set
// came from, and `ListCategories` sorts again for the one feature that wins.
#pragma once

#include <limits>

#include "search.h"

namespace shardfit::gpu {

// The first categories from one end, by a bitonic sort in shared memory. A feature with more bins
// than fit is taken in turns: each keeps the first so far, and fills the rest of the room anew.
struct CategoryOrder {
  static constexpr int kMostWanted = 1024, kRoom = 2 * kMostWanted;
  static constexpr double kRare = std::numeric_limits<double>::infinity();

  // Both are negated to sort from the highest.
  double means[kRoom];
  int32_t bins[kRoom];

  SHARDFIT_DEVICE int Nth(int n) const { return Max(bins[n], -bins[n]); }

  SHARDFIT_DEVICE static bool IsCommon(const Sums& sums, const Rules& rules) {
    return double(sums.rows) >= rules.min_category_rows;
  }

  // Into the member `order` of the block's shared memory.
  template <class Shared>
  SHARDFIT_DEVICE static void Sort(const Block<Shared>& block, const Feature& feature,
                                   const Rules& rules, int n_wanted, bool from_highest) {
    int size = 2;
    while (size < Min(feature.n_bins, kRoom)) size *= 2;
    for (int n_kept = 0, next = 0; next < feature.n_bins;
         next += size - n_kept, n_kept = n_wanted) {
      block.Phase([&](int thread, Shared& shared) {
        for (int at = n_kept + thread; at < size; at += kSquare) {
          shared.order.Load(at, feature, next + at - n_kept, rules, from_highest ? -1 : 1);
        }
      });
      for (int run = 2; run <= size; run *= 2) {
        for (int gap = run / 2; gap > 0; gap /= 2) {
          block.Phase([&](int thread, Shared& shared) {
            for (int pair = thread; pair < size / 2; pair += kSquare) {
              const int low = 2 * pair - (pair & (gap - 1));
              shared.order.Exchange(low, low + gap, (low & run) == 0);
            }
          });
        }
      }
    }
  }

  SHARDFIT_DEVICE void Load(int at, const Feature& feature, int bin, const Rules& rules, int sign) {
    bins[at] = sign * bin;
    means[at] = kRare;
    if (bin >= feature.n_bins || !IsCommon(feature.bins[bin], rules)) return;
    const Sums sums = feature.bins[bin];
    means[at] = sign * (double(sums.gradient) / (double(sums.hessian) + rules.category_smoothing));
  }

  SHARDFIT_DEVICE void Exchange(int low, int high, bool rising) {
    const double mean = means[low], other_mean = means[high];
    const int32_t bin = bins[low], other_bin = bins[high];
    if ((mean != other_mean ? mean < other_mean : bin < other_bin) == rising) return;
    means[low] = other_mean, means[high] = mean;
    bins[low] = other_bin, bins[high] = bin;
  }
};

// Each thread takes a run of the sizes that a set may have.
struct SearchCategories : Search {
  struct Shared {
    RunningSums<Sums> running;
    RunningSums<int32_t> n_common;
    Sums total;
    CategoryOrder order;
    Contest<Candidate> contest;
  };

  int32_t set_width;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const Query& query = queries[block.index / n_features];
    if (query.slot < 0) return;
    const int64_t at = block.index % n_features;
    const Feature feature = FeatureOf(query, at);
    if (feature.kind != kCategory) return;

    AddUpBins(block, feature);
    SHARDFIT_KEEP_LOOP
    for (int from_highest = 0; from_highest < 2; ++from_highest) {
      CategoryOrder::Sort(block, feature, *rules, set_width, from_highest);
      TrySets(block, query, feature, from_highest);
    }
    block.Phase([&](int thread, Shared& shared) { shared.contest.RunHeat(thread); });
    block.Phase([&](int thread, Shared& shared) {
      if (thread > 0) return;
      // A set has no use for a threshold or a side for missing rows, so they carry its origin.
      const Candidate best = shared.contest.Winner();
      found[block.index] = Judge(*rules, query, shared.total, feature.number, kCategory)
                               .WithTest(best, {feature.number, at, best.variant, best.place});
    });
  }

  SHARDFIT_DEVICE void AddUpBins(const Block<Shared>& block, const Feature& feature) const {
    block.Phase([&](int thread, Shared& shared) {
      Sums sums{};
      int32_t n_common = 0;
      for (int bin = thread; bin < feature.n_bins; bin += kThreads) {
        sums = sums + feature.bins[bin];
        n_common += CategoryOrder::IsCommon(feature.bins[bin], *rules);
      }
      shared.running.entries[thread] = sums;
      shared.n_common.entries[thread] = n_common;
      shared.contest.entries[thread] = {};
    });
    block.Phase([&](int thread, Shared& shared) {
      shared.running.AddUp(thread);
      shared.n_common.AddUp(thread);
    });
    block.Phase([&](int thread, Shared& shared) {
      if (thread == 0) shared.total = shared.running.Total();
    });
  }

  SHARDFIT_DEVICE void TrySets(const Block<Shared>& block, const Query& query,
                               const Feature& feature, int from_highest) const {
    auto share_of = [&](int thread, const Shared& shared) {
      return Share(thread, Min(set_width, (shared.n_common.Total() + 1) / 2));
    };
    block.Phase([&](int thread, Shared& shared) {
      const Share share = share_of(thread, shared);
      Sums sums{};
      for (int n = share.begin; n < share.end; ++n) sums = sums + feature.bins[shared.order.Nth(n)];
      shared.running.entries[thread] = sums;
    });
    block.Phase([&](int thread, Shared& shared) { shared.running.AddUp(thread); });
    block.Phase([&](int thread, Shared& shared) {
      const Share share = share_of(thread, shared);
      const Judge judge(*rules, query, shared.total, feature.number, kCategory);
      Sums left = shared.running.Before(thread);
      for (int n = share.begin; n < share.end; ++n) {
        left = left + feature.bins[shared.order.Nth(n)];
        judge.Try(shared.contest.entries[thread], left, n + 1, from_highest);
      }
    });
  }
};

// A block for each node. If its split is on a category, this fills in the set.
struct ListCategories : Search {
  struct Shared {
    CategoryOrder order;
  };

  Splits splits;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const Test<int64_t> origin = splits.Head(block.index);
    if (origin.set_size == 0) return;
    const Feature feature = FeatureOf(queries[block.index], origin.threshold);
    CategoryOrder::Sort(block, feature, *rules, origin.set_size, origin.missing_left);
    block.Phase([&](int thread, Shared& shared) {
      for (int n = thread; n < origin.set_size; n += kThreads) {
        splits.Set(block.index)[n] = shared.order.Nth(n);
      }
      if (thread == 0)
        splits.Head(block.index).threshold = splits.Head(block.index).missing_left = 0;
    });
  }
};

}  // namespace shardfit::gpu
