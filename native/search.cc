// Finds the best split of each node in a batch. Of equal gains the first candidate wins, so the
// order of the loops is part of the result.
#include <cstring>
#include <numeric>
#include <utility>

#include "kernel.h"

namespace shardfit {
namespace {

class SplitFinder {
 public:
  SplitFinder(const Rules& rules, Sums total, int64_t max_set_size, Split& best)
      : rules_(rules),
        total_(total),
        parent_score_(double(total.gradient) * double(total.gradient) /
                      (double(total.hessian) + rules.l2)),
        min_rows_(rules.min_rows),
        max_set_size_(max_set_size),
        best_(best) {}

  void SearchNumbers(int64_t feature, const Sums* bins, int32_t n_bins) {
    const Sums missing = bins[kMissingBin];
    Sums below{};
    for (int32_t bin = 1; bin < n_bins; ++bin) {
      if (bins[bin].rows == 0) continue;
      below = below + bins[bin];
      if (Improves(below, rules_.l2)) {
        // With no missing rows to learn from, they will follow the majority.
        Choose(feature, bin, missing.rows == 0 && 2 * below.rows > total_.rows, 0);
      }
      if (missing.rows > 0 && Improves(below + missing, rules_.l2)) Choose(feature, bin, true, 0);
    }
  }

  // Orders the common categories by their mean gradient, and tries a run from either end.
  void SearchCategories(int64_t feature, const Sums* bins, int32_t n_bins) {
    order_.clear();
    for (int32_t bin = 0; bin < n_bins; ++bin) {
      if (bins[bin].rows < rules_.min_category_rows) continue;
      const double weight = double(bins[bin].hessian) + rules_.category_smoothing;
      order_.emplace_back(double(bins[bin].gradient) / weight, bin);
    }
    std::sort(order_.begin(), order_.end());

    const int64_t n_common = order_.size();
    auto nth_from = [&](int end, int64_t n) { return order_[end ? n_common - 1 - n : n].second; };
    Sums runs[2] = {};
    for (int64_t size = 1; size <= std::min(max_set_size_, (n_common + 1) / 2); ++size) {
      for (int end : {0, 1}) {
        runs[end] = runs[end] + bins[nth_from(end, size - 1)];
        if (!Improves(runs[end], rules_.l2 + rules_.category_smoothing)) continue;
        Choose(feature, 0, false, size);
        for (int64_t n = 0; n < size; ++n) best_.set()[n] = nth_from(end, n);
      }
    }
  }

 private:
  // Keeps the gain and the sums if this candidate is the best so far.
  bool Improves(Sums left, double l2) {
    const Sums right = total_ - left;
    const double left_square = double(left.gradient) * double(left.gradient);
    const double right_square = double(right.gradient) * double(right.gradient);
    const double left_weight = double(left.hessian) + l2, right_weight = double(right.hessian) + l2;
    // Most candidates lose by far more than rounding, which shows without a division.
    if (left_square * right_weight + right_square * left_weight <
        score_to_reach_ * left_weight * right_weight) {
      return false;
    }
    if (std::min(left.rows, right.rows) < min_rows_ ||
        double(std::min(left.hessian, right.hessian)) < rules_.min_child_weight) {
      return false;
    }
    const double score = left_square / left_weight + right_square / right_weight;
    if (!(score - parent_score_ > best_.gain)) return false;
    score_to_reach_ = score * (1 - 1e-12);
    best_.gain = score - parent_score_;
    best_.left = left;
    best_.right = right;
    return true;
  }

  void Choose(int64_t feature, int64_t threshold, bool missing_left, int64_t set_size) {
    std::fill_n(best_.set(), best_.set_size, 0);
    best_.feature = feature;
    best_.threshold = threshold;
    best_.missing_left = missing_left;
    best_.set_size = set_size;
  }

  const Rules rules_;
  const Sums total_;
  const double parent_score_;
  const int64_t min_rows_, max_set_size_;
  Split& best_;
  double score_to_reach_ = 0;
  std::vector<std::pair<double, int32_t>> order_;
};

ffi::Error Search(ffi::ThreadPool pool, int64_t threads, Int64s histograms, Int32s slots,
                  Int32s offsets, ffi::Buffer<ffi::PRED> is_categorical, Doubles rules,
                  ffi::Result<Int64s> splits) {
  const int64_t n_nodes = splits->dimensions()[0], width = splits->dimensions()[1];
  const int64_t n_bins = histograms.dimensions()[1], n_features = is_categorical.element_count();
  const int32_t *slot = slots.typed_data(), *first_bin = offsets.typed_data();
  const int64_t n_active = std::count_if(slot, slot + n_nodes, [](int32_t s) { return s >= 0; });
  std::memset(splits->untyped_data(), 0, splits->size_bytes());

  ParallelFor(pool, ThreadsFor(4 * n_active * n_bins, threads), n_nodes, [&](int64_t node) {
    if (slot[node] < 0) return;
    const Sums* histogram = View<Sums>(histograms) + slot[node] * n_bins;
    const Sums total = std::accumulate(histogram, histogram + first_bin[1], Sums{});
    if (total.rows < 2 * View<Rules>(rules)->min_rows) return;

    SplitFinder finder(*View<Rules>(rules), total, width - sizeof(Split) / sizeof(int64_t),
                       *reinterpret_cast<Split*>(splits->typed_data() + node * width));
    for (int64_t feature = 0; feature < n_features; ++feature) {
      const int32_t size = first_bin[feature + 1] - first_bin[feature];
      if (is_categorical.typed_data()[feature]) {
        finder.SearchCategories(feature, histogram + first_bin[feature], size);
      } else {
        finder.SearchNumbers(feature, histogram + first_bin[feature], size);
      }
    }
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_search, Search,
                BindKernel()
                    .Arg<Int64s>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Arg<ffi::Buffer<ffi::PRED>>()
                    .Arg<Doubles>()
                    .Ret<Int64s>());

}  // namespace shardfit
