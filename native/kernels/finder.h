// Finds one node's best split among the features that it is shown. Of a feature's equal gains the
// first wins, so the order of the loops is part of the result.
#pragma once

#include <utility>

#include "../common/criteria.h"
#include "../common/draws.h"
#include "../common/kernel.h"
#include "screen.h"

namespace shardfit {

constexpr double kNoise = 0x1p-44;  // of the parent's score; a smaller gain is only rounding

// One feature's sums in one node, by rising bin. Without `bins`, every bin is there.
struct FeatureSums {
  const int64_t* sums;
  const int32_t* bins;
  int64_t size;
  int32_t first_bin = 0;  // which `bins` count from

  int32_t Bin(int64_t at) const { return bins ? bins[at] - first_bin : at; }
};

template <class Sums, class Value>
void AddTo(Sums& sums, const Value* more) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += more[i];
}

// Puts the `count` lowest values, and the `count` highest, where a whole sort would.
template <class Value>
void SortEnds(std::vector<Value>& values, int64_t count) {
  const auto first = values.begin(), last = values.end();
  if (last - first <= 4 * count) return std::sort(first, last);
  std::partial_sort(first, first + count, last);
  const auto top = values.rbegin();
  std::partial_sort(top, top + count, values.rend() - count, std::greater());
}

template <class Criterion>
class SplitFinder {
 public:
  using Sums = typename Criterion::Sums;

  SHARDFIT_APART
  SplitFinder(Criterion criterion, const Rules& rules, const Query& query, const int64_t* total,
              int64_t set_width, bool among_drawn, Split& best)
      : criterion_(criterion),
        rules_(rules),
        query_(query),
        total_(criterion.Zero()),
        set_width_(set_width),
        among_drawn_(among_drawn),
        best_(best) {
    AddTo(total_, total);
    parent_score_ = criterion_.Score(total_, rules.l2);
    least_gain_ = std::max({rules.min_gain, kNoise * std::abs(parent_score_),
                            rules.min_gain_per_weight * double(criterion.Weight(total_))});
    SetBar(among_drawn ? std::max(best.gain, least_gain_) : least_gain_);
  }

  const Sums& total() const { return total_; }

  // About what share of the features it wants at first.
  double wanted_share() const { return among_drawn_ ? query_.cutoff * 0x1p-32 : 1; }

  // Forgets the best split, and from now on wants more than this gain.
  void Restart(double gain) { SetBar(std::max(best_.gain = gain, least_gain_)); }

  // Among the features that were not drawn, the lowest ticket with any split wins.
  bool Wants(int32_t feature) const {
    const int64_t tier = Tier(feature);
    return among_drawn_ ? tier == 0 : tier > 0 && (best_.gain == 0 || tier < best_.tier);
  }

  // A quick test of a numeric feature's filled bins, which most of a sparse table's fail.
  bool MayWin(FeatureSums feature) const {
    if (!among_drawn_ || feature.Bin(0) == kMissingBin) return true;
    return AnyFilledMayReach(feature.sums, total_, rules_, score_to_reach_);
  }

  SHARDFIT_APART void Search(int32_t feature, Kind kind, FeatureSums sums) {
    feature_ = feature;
    kind_ = kind;
    const bool wins_ties = best_.gain > 0 && Rank(feature) < best_.rank;
    const double to_beat = wins_ties ? FromBits(BitsOf(best_.gain) - 1) : best_.gain;
    SetBar(among_drawn_ ? std::max(to_beat, least_gain_) : least_gain_);
    if (kind == kCategory) return SearchCategories(sums);
    RunVectorised([&] {
      if (MayImprove(sums)) SearchNumbers(sums);
    });
  }

 private:
  int64_t Tier(int32_t feature) const {
    return std::max<int64_t>(Ticket(query_.key, feature) - query_.cutoff, 0);
  }

  int64_t Rank(int32_t feature) const {
    return rules_.draws_by_node ? Ticket(query_.key, feature) : feature;
  }

  bool MayImprove(FeatureSums feature) const {
    if constexpr (std::is_same_v<Criterion, OneOutput>) {
      if (!feature.bins && total_.back() < kMaxScreenedRows && rules_.random_thresholds == 0) {
        return AnyThresholdMayReach(feature.sums, feature.size, total_, rules_, score_to_reach_);
      }
    }
    return true;
  }

  void SearchNumbers(FeatureSums feature) {
    const int64_t width = total_.size();
    const bool lists_missing = feature.size > 0 && feature.Bin(0) == kMissingBin;
    const bool has_missing = lists_missing && feature.sums[width - 1] > 0;
    Sums below = criterion_.Zero(), with_missing = below, right = below;
    auto is_filled = [&](int64_t at) { return feature.sums[(at + 1) * width - 1] > 0; };
    // Midway to the next filled bin, so that rows between the two go to the nearer.
    auto threshold_after = [&](int64_t at) {
      int64_t next = at + 1;
      while (next < feature.size && !is_filled(next)) ++next;
      return next < feature.size ? (feature.Bin(at) + feature.Bin(next) - 1) / 2 : feature.Bin(at);
    };
    auto try_after = [&](int64_t at) {
      if (Improves(below, right, rules_.l2)) {
        // With no missing rows to learn from, they will follow the majority.
        Choose(threshold_after(at), !has_missing && 2 * below.back() > total_.back(), 0);
      }
      if (!has_missing) return;
      with_missing = below;
      AddTo(with_missing, feature.sums);
      if (Improves(with_missing, right, rules_.l2)) Choose(threshold_after(at), true, 0);
    };
    if (rules_.random_thresholds == 0) {
      for (int64_t at = lists_missing; at < feature.size; ++at) {
        if (!is_filled(at)) continue;
        AddTo(below, feature.sums + at * width);
        try_after(at);
      }
      return;
    }

    const int64_t n_values = total_.back() - (has_missing ? feature.sums[width - 1] : 0);
    const DrawnRows drawn(query_.key, feature_, n_values, rules_.random_thresholds);
    int64_t next_drawn = drawn.first, untried = -1;  // the last filled bin, unless it was tried
    for (int64_t at = lists_missing; at < feature.size; ++at) {
      const bool has_drawn = below.back() + feature.sums[(at + 1) * width - 1] > next_drawn;
      if (has_drawn && untried >= 0) try_after(untried);
      AddTo(below, feature.sums + at * width);
      untried = is_filled(at) ? at : untried;
      if (!has_drawn) continue;
      try_after(std::exchange(untried, -1));
      next_drawn = drawn.From(below.back());
    }
    if (untried >= 0) try_after(untried);  // which parts the missing rows from the rest
  }

  // Orders the common categories by one output's mean gradient, and tries a run from either end.
  void SearchCategories(FeatureSums feature) {
    const int64_t width = total_.size();
    const double l2 = rules_.l2 + rules_.category_smoothing;
    auto& order = OwnScratch<std::vector<std::pair<double, int32_t>>>();
    Sums right = criterion_.Zero();
    for (int output = 0; output < criterion_.n_outputs(); ++output) {
      order.clear();
      for (int32_t at = 0; at < feature.size; ++at) {
        const int64_t* sums = feature.sums + at * width;
        if (sums[width - 1] < rules_.min_category_rows) continue;
        const double weight = double(criterion_.Hessian(sums, output)) + rules_.category_smoothing;
        order.emplace_back(double(sums[output]) / weight, at);
      }
      SortEnds(order, set_width_);

      const int64_t n_common = order.size();
      auto nth_from = [&](int end, int64_t n) { return order[end ? n_common - 1 - n : n].second; };
      Sums runs[2] = {criterion_.Zero(), criterion_.Zero()};
      for (int64_t size = 1; size <= std::min(set_width_, (n_common + 1) / 2); ++size) {
        for (int end : {0, 1}) {
          AddTo(runs[end], feature.sums + nth_from(end, size - 1) * width);
          const int64_t rows = std::min(runs[end].back(), total_.back() - runs[end].back());
          if (size > 1 && rows < rules_.min_set_rows) continue;
          if (!Improves(runs[end], right, l2)) continue;
          Choose(0, false, size);
          for (int64_t n = 0; n < size; ++n) best_.set()[n] = feature.Bin(nth_from(end, n));
        }
      }
    }
  }

  // Keeps the gain and the sums if this candidate is the best so far. `right` is scratch.
  bool Improves(const Sums& left, Sums& right, double l2) {
    for (size_t i = 0; i < left.size(); ++i) right[i] = total_[i] - left[i];
    if (!criterion_.MayReach(left, right, l2, score_to_reach_)) return false;
    if (std::min(left.back(), right.back()) < rules_.min_rows) return false;
    if (std::min(criterion_.Weight(left), criterion_.Weight(right)) < rules_.min_child_weight) {
      return false;
    }
    const double gain = criterion_.Score(left, l2) + criterion_.Score(right, l2) - parent_score_;
    if (!(gain > bar_) || !criterion_.KeepsOrder(left, right, l2, kind_)) return false;
    SetBar(best_.gain = gain);
    int64_t* sums = best_.set() + set_width_;
    std::copy(right.begin(), right.end(), std::copy(left.begin(), left.end(), sums));
    return true;
  }

  void SetBar(double gain) {
    bar_ = gain;
    score_to_reach_ = (gain + parent_score_) - 1e-12 * (gain + std::abs(parent_score_));
  }

  void Choose(int64_t threshold, bool missing_left, int64_t set_size) {
    std::fill_n(best_.set(), best_.set_size, 0);
    best_.feature = feature_;
    best_.threshold = threshold;
    best_.missing_left = missing_left;
    best_.set_size = set_size;
    best_.tier = Tier(feature_);
    best_.rank = Rank(feature_);
  }

  Criterion criterion_;
  const Rules rules_;
  const Query query_;
  Sums total_;
  const int64_t set_width_;
  const bool among_drawn_;
  Split& best_;
  double parent_score_, least_gain_, bar_ = 0, score_to_reach_ = 0;
  int32_t feature_ = 0;
  Kind kind_ = kNumber;
};

}  // namespace shardfit
