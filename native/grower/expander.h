// Finds the best splits of a node's children, among this worker's rows and features: it sorts the
// node's rows, sums the smaller child, takes the larger from the parent, and searches both.
#pragma once

#include "../kernels/search.h"
#include "row_lists.h"

namespace shardfit {

// How a tree draws its features, and what it must keep in order. These are of all the features.
struct Columns {
  int64_t count, n_drawn;
  const Kind* kinds;

  SHARDFIT_APART uint32_t CutoffFor(uint32_t key) const {
    uint32_t cutoff = UINT32_MAX;
    if (n_drawn < count) RunWithWidestVectors([&] { cutoff = Cutoff(key, n_drawn, count); });
    return cutoff;
  }
};

// A node, and the children that it gets: the larger, then the smaller.
struct Family {
  Bud* parent;
  std::array<int64_t, 2> slots;  // if the parent kept its histogram, that is the first
  std::array<Bud, 2> children = {};
};

// `Table` is a `DenseTable` or a `SparseTable`.
template <class Table>
class Expander {
 public:
  using Part = typename Table::Part;
  using Then = std::function<void(Bud&, Part)>;

  // The search's one query is the root's.
  Expander(const Search& search, Columns columns, Sample sample, const RowLists& rows,
           const Table& table, int64_t threads)
      : search(search),
        rows(rows),
        table(table),
        columns_(columns),
        sample_(sample),
        threads_(threads) {}

  Bud Root(int64_t slot) const {
    const Bud::Sums total{sample_.gradient, sample_.hessian, sample_.n_rows};
    Bud root{*search.queries, 0, total, {0, int32_t(sample_.n_own_rows)}, NoSplit()};
    root.query.slot = slot;
    return root;
  }

  void SearchRoot(Bud& root) const {
    Sum(root, nullptr, [&](Bud& bud, Part part) { SearchPart(bud, part); });
    SearchUndrawn(root);
  }

  // For a worker that has the feature of the parent's split.
  void Divide(Family& family) const {
    Divide(family, [&] {
      int64_t n_left;
      WithSides(*family.parent,
                [&](const auto& sides) { n_left = rows.Sort(*family.parent, false, sides); });
      return n_left;
    });
  }

  // Makes the children. `sort` sorts the parent's rows, and returns how many go left.
  template <class Sort>
  void Divide(Family& family, const Sort& sort) const {
    Bud& parent = *family.parent;
    const bool right_is_smaller = parent.SumsOf(true).back() < parent.SumsOf(false).back();
    const int64_t n_left = HasChildToSplit(parent) ? sort() : 0;
    family.children = {Child(parent, !right_is_smaller, n_left, family.slots[0]),
                       Child(parent, right_is_smaller, n_left, family.slots[1])};
    family.children[0].lists = std::move(parent.lists);
  }

  void SearchChildren(Family& family) const {
    SumChildren(family, [&](Bud& bud, Part part) { SearchPart(bud, part); });
    for (Bud& child : family.children) SearchUndrawn(child);
  }

  // Calls `use(bud, sibling)` for each child that must be summed from its rows.
  template <class Use>
  void ForEachToSum(Family& family, const Use& use) const {
    auto& [larger, smaller] = family.children;
    if (!MaySplit(larger)) return;
    if (table.HasSums(*family.parent)) return use(smaller, &larger);
    use(larger, nullptr);
    if (MaySplit(smaller)) use(smaller, nullptr);
  }

  void SumChildren(Family& family, const Then& then) const {
    ForEachToSum(family, [&](Bud& bud, Bud* sibling) { Sum(bud, sibling, then); });
  }

  void Sum(Bud& bud, Bud* sibling, const Then& then) const {
    // Each level down has twice the nodes, until every thread has its own.
    const int64_t sharers = threads_ >> std::clamp<int64_t>(bud.depth - 1, 0, 62);
    table.Sum(bud, rows.Of(bud), sibling, sharers, then);
  }

  void SearchPart(Bud& bud, Part part, bool among_drawn = true) const {
    SearchWith(bud, among_drawn,
               [&](auto& finder) { table.Show(bud, part, finder, [](int32_t) {}); });
  }

  void SearchUndrawn(Bud& bud) const {
    if (!DrawsOn(bud)) return;
    for (int64_t at = 0; at < table.n_parts(); ++at) SearchPart(bud, table.part(at), false);
  }

  // `show` shows a finder some features. Several threads may search one node.
  template <class Show>
  void SearchWith(Bud& bud, bool among_drawn, const Show& show) const {
    if (!MaySplit(bud)) return;
    auto& record = OwnScratch<std::vector<int64_t>>();
    SpinLock& best_lock = best_locks_[bud.query.slot % best_locks_.size()];
    {
      std::lock_guard<SpinLock> lock(best_lock);
      record = bud.record;  // other parts' best is a bar that most features fail quickly
    }
    Split& best = search.SplitAt(record.data(), 0);
    auto finder = FinderFor(bud, search.rules, bud.total, among_drawn, best);
    show(finder);
    std::lock_guard<SpinLock> lock(best_lock);
    search.KeepBetter(bud.split(), best);
  }

  SplitFinder<OneOutput> FinderFor(const Bud& bud, const Rules& rules, const Bud::Sums& total,
                                   bool among_drawn, Split& best) const {
    const OneOutput criterion({}, 1, total.size(), {rules.l1, bud.query.lowest, bud.query.highest});
    return {criterion, rules, bud.query, total.data(), search.shape.set_width, among_drawn, best};
  }

  // Gives `use` a function that finds the sides of a chunk of rows, as `RowLists::Sort` wants.
  template <class Use>
  void WithSides(const Bud& bud, const Use& use) const {
    const int32_t at = PlaceOf(bud.split().feature);
    table.WithSides(bud.split(), at, rows.Of(bud), bud.rows.size, [&](const auto& find_sides) {
      use([&](int64_t first, int64_t size, uint8_t* bitmap) {
        uint8_t is_left[RowLists::kChunkRows];
        find_sides(first, size, is_left);
        PackSides(is_left, size, bitmap);
      });
    });
  }

  bool Holds(int64_t feature) const {
    const int64_t at = PlaceOf(feature);
    return at >= 0 && at < search.n_features && search.features[at] == feature;
  }

  bool MaySplit(const Bud& bud) const { return bud.total.back() >= 2 * search.rules.min_rows; }
  bool DrawsOn(const Bud& bud) const { return search.rules.draws_by_node && bud.split().gain == 0; }

  bool HasChildToSplit(const Bud& bud) const {
    return std::max(bud.SumsOf(false).back(), bud.SumsOf(true).back()) >= 2 * search.rules.min_rows;
  }

  std::vector<int64_t> NoSplit() const { return std::vector<int64_t>(search.split_width); }

  const Search& search;
  const RowLists& rows;
  const Table& table;

 private:
  int64_t PlaceOf(int64_t feature) const { return feature - search.features[0]; }

  Bud Child(const Bud& parent, bool is_right, int32_t n_left, int64_t slot) const {
    Query query = parent.ChildQuery(is_right, search.rules, columns_.kinds);
    query.slot = slot;
    const auto [start, size] = parent.rows;
    const Segment own = is_right ? Segment{start + n_left, size - n_left} : Segment{start, n_left};
    Bud child{query, parent.depth + 1, parent.SumsOf(is_right), own, NoSplit()};
    child.is_right = is_right;
    if (search.rules.draws_by_node && MaySplit(child)) {
      child.query.key = ChildKey(query.key, is_right);
      child.query.cutoff = columns_.CutoffFor(child.query.key);
    }
    return child;
  }

  const Columns columns_;
  const Sample sample_;
  const int64_t threads_;
  mutable std::array<SpinLock, 64> best_locks_;
};

}  // namespace shardfit
