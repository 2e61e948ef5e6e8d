// What the search kernels share: their arguments, and the merging of splits that threads found.
#pragma once

#include <tuple>

#include "finder.h"
#include "../common/kernel.h"

namespace shardfit {

struct SearchShape {
  int64_t form, n_outputs, width, set_width;  // `width` is that of sums
};

}  // namespace shardfit

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(shardfit::SearchShape, StructMember<int64_t>("form"),
                                      StructMember<int64_t>("n_outputs"),
                                      StructMember<int64_t>("width"),
                                      StructMember<int64_t>("set_width"));

namespace shardfit {

// A search kernel's first parameters: the shape, the queries, the layout's parts and the rules.
inline auto BindSearch() {
  return BindKernel()
      .Attr<SearchShape>("shape")
      .Arg<Int64s>()
      .Arg<Int32s>()
      .Arg<Int32s>()
      .Arg<Int32s>()
      .Arg<Doubles>();
}

struct Search {
  Search(SearchShape shape, Int64s queries, Int32s offsets, Int32s features, Int32s kinds,
         Doubles rules)
      : Search(shape, View<Query>(queries), queries.dimensions()[0], offsets, features, kinds,
               *View<Rules>(rules)) {}

  Search(SearchShape shape, const Query* queries, int64_t n_nodes, Int32s offsets, Int32s features,
         Int32s kinds, Rules rules)
      : shape(shape),
        queries(queries),
        n_nodes(n_nodes),
        first_bin(offsets.typed_data()),
        features(features.typed_data()),
        kinds(View<Kind>(kinds)),
        n_features(features.element_count()),
        rules(rules),
        split_width(sizeof(Split) / sizeof(int64_t) + shape.set_width + 2 * shape.width) {}

  int64_t BinsOf(int32_t at) const { return first_bin[at + 1] - first_bin[at]; }

  Split& SplitAt(int64_t* splits, int64_t index) const {
    return *reinterpret_cast<Split*>(splits + index * split_width);
  }

  // Until a node has a split, its left sums are its total.
  int64_t* TotalAt(int64_t* splits, int64_t node) const {
    return SplitAt(splits, node).set() + shape.set_width;
  }

  // Calls `use` with a function that makes a finder from (node, total, among_drawn, best).
  template <class Use>
  void WithFinders(const Use& use) const {
    auto maker = [this](auto* type) {
      using Criterion = std::decay_t<decltype(*type)>;
      return [this](int64_t node, const int64_t* total, bool among_drawn, Split& best) {
        const Query& query = queries[node];
        const Criterion criterion(Form(shape.form), shape.n_outputs, shape.width,
                                  Newton{rules.l1, query.lowest, query.highest});
        return SplitFinder(criterion, rules, query, total, shape.set_width, among_drawn, best);
      };
    };
    if (shape.n_outputs == 1) {
      use(maker(static_cast<OneOutput*>(nullptr)));
    } else {
      use(maker(static_cast<ManyOutputs*>(nullptr)));
    }
  }

  // Fills `splits`, which hold totals, from the drawn features and then perhaps from the rest.
  // `pass(nodes, finder_for)` shows a finder the features of each (part, index into nodes).
  template <class Pass, class MaySplit>
  void Run(int64_t* splits, int64_t n_parts, const Pass& pass, const MaySplit& may_split) const {
    for (const bool among_drawn : {true, false}) {
      std::vector<int32_t> nodes;
      for (int32_t node = 0; node < n_nodes; ++node) {
        const bool is_large = TotalAt(splits, node)[shape.width - 1] >= 2 * rules.min_rows;
        if (is_large && SplitAt(splits, node).gain == 0 && may_split(node)) nodes.push_back(node);
      }
      if (nodes.empty()) return;
      std::vector<int64_t> found(nodes.size() * n_parts * split_width);
      WithFinders([&](auto make) {
        pass(nodes, [&](int64_t part, int64_t index) {
          Split& best = SplitAt(found.data(), index * n_parts + part);
          return make(nodes[index], TotalAt(splits, nodes[index]), among_drawn, best);
        });
      });
      for (size_t at = 0; at < nodes.size() * n_parts; ++at) {
        KeepBetter(SplitAt(splits, nodes[at / n_parts]), SplitAt(found.data(), at));
      }
      if (!rules.draws_by_node) return;
    }
  }

  // A few nodes keep all threads busy only if their features are shared out.
  int64_t PartsFor(int64_t n_active, int64_t threads) const {
    return threads == 1 || n_active >= 4 * threads ? 1 : std::min(2 * threads, n_features);
  }

  int64_t FirstFeature(int64_t part, int64_t n_parts) const { return n_features * part / n_parts; }

  void KeepBetter(Split& best, const Split& other) const {
    auto order = [](const Split& split) { return std::tuple(split.tier, -split.gain, split.rank); };
    if (other.gain > 0 && (best.gain == 0 || order(other) < order(best))) {
      std::memcpy(&best, &other, split_width * sizeof(int64_t));
    }
  }

  const SearchShape shape;
  const Query* const queries;
  const int64_t n_nodes;
  const int32_t *const first_bin, *const features;
  const Kind* const kinds;
  const int64_t n_features;
  const Rules rules;
  const int64_t split_width;
};

}  // namespace shardfit
