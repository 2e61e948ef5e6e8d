// Which splits of a node are allowed, and what they gain, for one output. The floats follow
// src/shardfit/trees/kernels/criteria.py operation by operation, and nvcc is told not to fuse any.
#pragma once

#include "../common/draws.h"
#include "../common/records.h"
#include "block.h"

namespace shardfit::gpu {

struct Sums {
  int64_t gradient, hessian, rows;

  SHARDFIT_DEVICE Sums operator+(const Sums& other) const {
    return {gradient + other.gradient, hessian + other.hessian, rows + other.rows};
  }

  SHARDFIT_DEVICE Sums operator-(const Sums& other) const {
    return {gradient - other.gradient, hessian - other.hessian, rows - other.rows};
  }
};

// What a node's sums are worth, under the penalties and its bounds.
struct Worth {
  double l1, l2, lowest, highest;

  SHARDFIT_DEVICE static double Magnitude(double x) { return x < 0 ? -x : x; }

  SHARDFIT_DEVICE static double Sealed(double product) {
    uint64_t bits;
    memcpy(&bits, &product, sizeof bits);
    bits &= ~uint64_t{1};
    memcpy(&product, &bits, sizeof bits);
    return product;
  }

  SHARDFIT_DEVICE double Shrunk(const Sums& sums) const {
    return double(sums.gradient) - Min(Max(double(sums.gradient), -l1), l1);
  }

  SHARDFIT_DEVICE double Step(const Sums& sums) const {
    return Min(Max(-(Shrunk(sums) / (double(sums.hessian) + l2)), lowest), highest);
  }

  SHARDFIT_DEVICE double Score(const Sums& sums) const {
    const double step = Step(sums), weight = double(sums.hessian) + l2;
    if (lowest < step && step < highest) return Shrunk(sums) * Shrunk(sums) / weight;
    const double first_order = Sealed(double(sums.gradient) * step) + Sealed(l1 * Magnitude(step));
    return -(2 * first_order + Sealed(Sealed(weight * step) * step));
  }
};

// One way to split on a feature.
struct Candidate {
  double gain;
  Sums left;
  int32_t place;    // a number's last left bin, or how many categories go left
  int32_t variant;  // 1 if missing numbers go left, or if the categories are the highest

  SHARDFIT_DEVICE bool Beats(const Candidate& other) const {
    if (gain != other.gain) return gain > other.gain;
    return 2 * place + variant < 2 * other.place + other.variant;
  }
};

// A split without its set of categories. If nothing gains, `left` has the node's sums.
struct Found {
  Split head;
  Sums left, right;
};

// Scores the candidates of one node and feature.
class Judge {
 public:
  SHARDFIT_DEVICE Judge(const Rules& rules, const Query& query, const Sums& total, int32_t feature,
                        int32_t kind)
      : rules_(rules),
        query_(query),
        total_(total),
        feature_(feature),
        kind_(kind),
        worth_{rules.l1, rules.l2, query.lowest, query.highest},
        parent_(worth_.Score(total)),
        least_(Max(Max(rules.min_gain, kNoise * Worth::Magnitude(parent_)),
                   rules.min_gain_per_weight * double(total.hessian))) {
    if (kind == kCategory) worth_.l2 += rules.category_smoothing;
  }

  // A node that cannot split on the features that it drew may go on drawing.
  SHARDFIT_DEVICE bool MayUseFeature() const { return Tier() == 0 || rules_.draws_by_node > 0; }

  // Keeps the candidate if it is allowed, and beats the best so far.
  SHARDFIT_DEVICE void Try(Candidate& best, const Sums& left, int place, int variant) const {
    const Sums right = total_ - left;
    const double rows = Min(left.rows, right.rows);
    if (rows < rules_.min_rows) return;
    if (kind_ == kCategory && place > 1 && rows < rules_.min_set_rows) return;
    if (double(Min(left.hessian, right.hessian)) < rules_.min_child_weight) return;
    const bool is_monotone = kind_ == kIncreasing || kind_ == kDecreasing;
    if (is_monotone && !(kind_ * worth_.Step(left) <= kind_ * worth_.Step(right))) return;
    const Candidate own{worth_.Score(left) + worth_.Score(right) - parent_, left, place, variant};
    if (own.gain > least_ && own.Beats(best)) best = own;
  }

  SHARDFIT_DEVICE bool draws_thresholds() const { return rules_.random_thresholds > 0; }

  // Whether the threshold between two filled bins, of so many rows each, is one that it draws.
  SHARDFIT_DEVICE bool Draws(const Sums& below, const Sums& missing, int64_t rows_before,
                             int64_t rows_after) const {
    const int64_t n_values = total_.rows - missing.rows;
    const DrawnRows drawn(query_.key, feature_, n_values, rules_.random_thresholds);
    return rows_after == 0 || drawn.From(below.rows - rows_before) < below.rows + rows_after;
  }

  // Tries a threshold with the missing rows right, then left.
  SHARDFIT_DEVICE void TryThreshold(Candidate& best, const Sums& below, const Sums& missing,
                                    int bin) const {
    SHARDFIT_KEEP_LOOP
    for (int takes_missing = 0; takes_missing <= int{missing.rows > 0}; ++takes_missing) {
      Try(best, takes_missing ? below + missing : below, bin, takes_missing);
    }
  }

  // `next_bin` is the first filled one after the best, or the one after it if there is none.
  SHARDFIT_DEVICE Found OnNumber(const Candidate& best, int next_bin, const Sums& missing) const {
    // With no missing rows to learn from, they will follow the majority.
    const bool missing_left = missing.rows > 0 ? best.variant : 2 * best.left.rows > total_.rows;
    // Midway, so that rows between the two bins go to the nearer.
    return WithTest(best, {feature_, (best.place + next_bin - 1) / 2, missing_left, 0});
  }

  SHARDFIT_DEVICE Found WithTest(const Candidate& best, const Test<int64_t>& test) const {
    if (best.gain == 0 || !MayUseFeature()) return {Split{}, total_, Sums{}};
    const int64_t rank = rules_.draws_by_node > 0 ? Ticket(query_.key, feature_) : feature_;
    return {{test, best.gain, Tier(), rank}, best.left, total_ - best.left};
  }

 private:
  static constexpr double kNoise = 0x1p-44;  // of the parent's score; a smaller gain is rounding

  SHARDFIT_DEVICE int64_t Tier() const {
    return Max<int64_t>(Ticket(query_.key, feature_) - query_.cutoff, 0);
  }

  const Rules& rules_;
  const Query& query_;
  const Sums total_;
  const int64_t feature_;
  const int32_t kind_;
  Worth worth_;
  const double parent_, least_;
};

// The order of splits on different features.
struct Merit {
  double gain;
  int64_t tier, rank;

  SHARDFIT_DEVICE static Merit Of(const Split& split) {
    return {split.gain, split.tier, split.rank};
  }

  SHARDFIT_DEVICE bool Beats(const Merit& other) const {
    if (gain == 0 || other.gain == 0) return gain > other.gain;
    if (tier != other.tier) return tier < other.tier;
    return gain != other.gain ? gain > other.gain : rank < other.rank;
  }
};

}  // namespace shardfit::gpu
