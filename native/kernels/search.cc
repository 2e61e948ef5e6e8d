// Searches histograms: for each node's best split, or for each feature's best gain.
#include "search.h"

namespace shardfit {
namespace {

class Histograms {
 public:
  Histograms(const Search& search, Int64s pool)
      : search_(search), pool_(pool.typed_data()), n_bins_(pool.dimensions()[1]) {}

  FeatureSums Of(int64_t node, int64_t feature) const {
    const int32_t* first_bin = search_.first_bin + feature;
    const int64_t first = search_.queries[node].slot * n_bins_ + first_bin[0];
    return {pool_ + first * search_.shape.width, nullptr, first_bin[1] - first_bin[0]};
  }

  void AddTotal(int64_t node, int64_t* total) const {
    const FeatureSums any = Of(node, 0);
    const int64_t width = search_.shape.width;
    for (int64_t bin = 0; bin < any.size; ++bin) {
      for (int64_t i = 0; i < width; ++i) total[i] += any.sums[bin * width + i];
    }
  }

  int64_t Steps(int64_t n_nodes) const { return n_nodes * n_bins_ * (search_.shape.width + 1); }

 private:
  const Search& search_;
  const int64_t* pool_;
  int64_t n_bins_;
};

ffi::Error BestSplits(ffi::ThreadPool pool, int64_t threads, SearchShape shape, Int64s queries,
                      Int32s offsets, Int32s features, Int32s kinds, Doubles rules, Int64s sums,
                      ffi::Result<Int64s> splits) {
  const Search search(shape, queries, offsets, features, kinds, rules);
  const Histograms histograms(search, sums);
  std::memset(splits->untyped_data(), 0, splits->size_bytes());
  int64_t n_active = 0;
  for (int64_t node = 0; node < search.n_nodes; ++node) {
    if (search.queries[node].slot < 0) continue;
    histograms.AddTotal(node, search.TotalAt(splits->typed_data(), node));
    ++n_active;
  }
  threads = ThreadsFor(histograms.Steps(n_active), threads);
  const int64_t n_parts = search.PartsFor(n_active, threads);

  auto pass = [&](const std::vector<int32_t>& nodes, const auto& finder_for) {
    ParallelFor(pool, threads, nodes.size() * n_parts, [&](int64_t task) {
      const int64_t index = task / n_parts, part = task % n_parts;
      auto finder = finder_for(part, index);
      const int64_t end = search.FirstFeature(part + 1, n_parts);
      for (int64_t at = search.FirstFeature(part, n_parts); at < end; ++at) {
        if (!finder.Wants(search.features[at])) continue;
        finder.Search(search.features[at], search.kinds[at], histograms.Of(nodes[index], at));
      }
    });
  };
  search.Run(splits->typed_data(), n_parts, pass, [](int32_t) { return true; });
  return ffi::Error::Success();
}

ffi::Error FeatureGains(ffi::ThreadPool pool, int64_t threads, SearchShape shape, Int64s queries,
                        Int32s offsets, Int32s features, Int32s kinds, Doubles rules, Int64s sums,
                        ffi::Result<Doubles> gains) {
  const Search search(shape, queries, offsets, features, kinds, rules);
  const Histograms histograms(search, sums);
  std::memset(gains->untyped_data(), 0, gains->size_bytes());
  threads = ThreadsFor(histograms.Steps(search.n_nodes), threads);
  const int64_t n_parts = search.PartsFor(search.n_nodes, threads);

  search.WithFinders([&](auto make) {
    ParallelFor(pool, threads, search.n_nodes * n_parts, [&](int64_t task) {
      const int64_t node = task / n_parts, part = task % n_parts;
      if (search.queries[node].slot < 0) return;
      std::vector<int64_t> total(shape.width), scratch(search.split_width);
      histograms.AddTotal(node, total.data());
      Split& best = search.SplitAt(scratch.data(), 0);
      auto finder = make(node, total.data(), true, best);
      const int64_t end = search.FirstFeature(part + 1, n_parts);
      for (int64_t at = search.FirstFeature(part, n_parts); at < end; ++at) {
        if (!finder.Wants(search.features[at])) continue;
        finder.Search(search.features[at], search.kinds[at], histograms.Of(node, at));
        gains->typed_data()[node * search.n_features + at] = std::exchange(best.gain, 0);
      }
    });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_search, BestSplits, BindSearch().Arg<Int64s>().Ret<Int64s>());
SHARDFIT_KERNEL(shardfit_feature_gains, FeatureGains, BindSearch().Arg<Int64s>().Ret<Doubles>());

}  // namespace shardfit
