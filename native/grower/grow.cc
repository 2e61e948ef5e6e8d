// Grows a whole tree of one output, for a worker that holds every row and feature, densely.
#include "grower.h"

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(shardfit::Limits, StructMember<int64_t>("max_depth"),
                                      StructMember<int64_t>("max_leaves"),
                                      StructMember<int64_t>("by_level"));

namespace shardfit {
namespace {

// What one integer step is worth. This follows src/shardfit/trees/growing/quantise.py.
struct Units {
  explicit Units(const Sample& sample)
      : gradient(PowerOfTwo(sample.gradient_exponent)),
        hessian(PowerOfTwo(sample.hessian_exponent)),
        step(gradient / hessian),
        gain(gradient * step) {}

  Rules Convert(Rules rules) const {
    rules.l1 /= gradient;
    rules.l2 /= hessian;
    rules.min_gain /= gain;
    rules.min_gain_per_weight = rules.min_gain_per_weight * hessian / gain;
    rules.min_child_weight /= hessian;
    rules.category_smoothing /= hessian;
    return rules;
  }

  const double gradient, hessian, step, gain;
};

// The arrays of a `GrownTree` in src/shardfit/trees/growing/tree_builder.py.
struct GrownTree {
  struct Statistics {
    double gain, hessian, rows;
  };

  int64_t room;  // for nodes
  Node* nodes;
  int32_t* sets;
  double* values;
  Statistics* statistics;

  void Write(const Bud& root, const std::vector<Bud*>& taken, const Search& search, Units units) {
    auto write_leaf = [&](int64_t number, const Bud::Sums& sums, const Query& query) {
      const double step = Sealed(Bud::StepOf(sums, query, search.rules));
      values[number] = step == 0 ? 0 : step * units.step;
      statistics[number] = {0, double(sums[1]) * units.hessian, double(sums[2])};
    };
    Bud::Sums total = root.SumsOf(false);
    AddTo(total, root.SumsOf(true).data());
    write_leaf(0, total, root.query);

    const int32_t set_width = search.shape.set_width;
    for (int32_t at = 0; at < int64_t(taken.size()) && 2 * at + 2 < room; ++at) {
      const Bud& bud = *taken[at];
      const Split& split = bud.split();
      const Test<int32_t> test{int32_t(split.feature), int32_t(split.threshold),
                               int32_t(split.missing_left), int32_t(split.set_size)};
      nodes[bud.number] = {test, at * set_width, 2 * at + 1};
      statistics[bud.number].gain = split.gain * units.gain;
      std::copy_n(split.set(), set_width, sets + at * set_width);
      for (const bool right : {false, true}) {
        const Query child = bud.ChildQuery(right, search.rules, search.kinds);
        write_leaf(2 * at + 1 + right, bud.SumsOf(right), child);
      }
    }
  }
};

template <class... Results>
void Clear(Results&... results) {
  (std::memset(results->untyped_data(), 0, results->size_bytes()), ...);
}

ffi::Error Grow(ffi::ThreadPool pool, int64_t threads, SearchShape shape, Limits limits,
                Int32s gradients, Int32s rows, Int64s sample, Int32s tree_number, Doubles rules,
                Doubles max_step, Int64s n_drawn, Words feature_key, Int64s depth, Int32s offsets,
                Int32s features, Int32s kinds, ffi::AnyBuffer by_row, ffi::AnyBuffer by_column,
                ffi::Result<Int32s> n_nodes, ffi::Result<Int32s> nodes, ffi::Result<Int32s> sets,
                ffi::Result<Doubles> values, ffi::Result<Doubles> statistics,
                ffi::Result<Int32s> row_buffers, ffi::Result<Int64s> histograms) {
  limits.max_depth = std::min(limits.max_depth, *depth.typed_data());
  const Units units(*View<Sample>(sample));
  const uint32_t key = Mix(*feature_key.typed_data() ^ Mix(*tree_number.typed_data() + 1));
  const uint32_t cutoff = Cutoff(key, *n_drawn.typed_data(), features.element_count());
  const double widest = *max_step.typed_data() / units.step;
  const Query root{0, 0, View<Sample>(sample)->n_rows, key, cutoff, -widest, widest};
  const Rules in_units = units.Convert(*View<Rules>(rules));
  const Search search(shape, &root, 1, offsets, features, kinds, in_units);
  const int64_t capacity = rows.element_count();
  const int64_t n_slots = histograms->dimensions()[0], n_bins = histograms->dimensions()[1];
  threads = ThreadsFor(root.size * search.n_features + 8 * n_bins, threads);

  AskForHugePages(row_buffers, histograms);
  Clear(nodes, sets, values, statistics);
  GrownTree tree{nodes->dimensions()[0], View<Node>(*nodes), sets->typed_data(),
                 values->typed_data(), View<GrownTree::Statistics>(*statistics)};
  WithBins(by_row, [&](auto* bins) {
    using Bin = std::decay_t<decltype(*bins)>;
    const Ground<Bin> ground{{bins, capacity, search.n_features},
                             {View<Bin>(by_column), search.n_features, capacity},
                             View<Pair>(gradients), rows.typed_data(), row_buffers->typed_data(),
                             histograms->typed_data(), n_bins, *n_drawn.typed_data()};
    Grower<Bin> grower(search, ground, limits, n_slots, threads);
    ParallelFor(pool, threads, threads, [&](int64_t member) { grower.Work(member == 0); });
    *n_nodes->typed_data() = 2 * grower.taken().size() + 1;
    tree.Write(grower.root(), grower.taken(), search, units);
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_grow, Grow,
                BindKernel()
                    .Attr<SearchShape>("shape")
                    .Attr<Limits>("limits")
                    .Arg<Int32s>().Arg<Int32s>().Arg<Int64s>().Arg<Int32s>()  // the sample
                    .Arg<Doubles>().Arg<Doubles>().Arg<Int64s>().Arg<Words>()  // the recipe
                    .Arg<Int64s>()
                    .Arg<Int32s>().Arg<Int32s>().Arg<Int32s>()  // the layout
                    .Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>()  // the bins
                    .Ret<Int32s>().Ret<Int32s>().Ret<Int32s>().Ret<Doubles>().Ret<Doubles>()
                    .Ret<Int32s>().Ret<Int64s>());  // scratch

}  // namespace shardfit
