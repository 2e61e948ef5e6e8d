// Sparse bins as the grower uses them. Only the root reads every cell: a smaller child reads its
// own rows, and a larger one none. A feature with too few stored cells in a node is dropped for
// good.
#pragma once

#include "sparse_cells.h"

namespace shardfit {

constexpr int64_t kPartBins = 1 << 18;  // whose sums stay cached

// Cuts the features into parts of about equal work.
inline std::vector<int32_t> EvenParts(const Search& search, const int64_t* column_starts,
                                      int64_t threads) {
  auto work_before = [&](int64_t at) { return column_starts[at] + 8 * search.first_bin[at]; };
  const int64_t work = work_before(search.n_features);
  const int64_t n_parts = std::max(threads, search.first_bin[search.n_features] / kPartBins);
  std::vector<int32_t> cuts;
  for (int32_t at = 0; at < search.n_features; ++at) {
    if (work_before(at) * n_parts >= work * int64_t(cuts.size())) cuts.push_back(at);
  }
  cuts.push_back(search.n_features);
  return cuts;
}

template <class Bin>
class SparseTable {
 public:
  using Part = int64_t;  // a run of features, and so one of a node's lists
  using Sums = Bud::Sums;

  // A `local` table lists only this worker's rows. Others may elect any feature that has a cell.
  SparseTable(const Search& search, Sparse<Bin> by_row, Sparse<Bin> by_column,
              const Pair* gradients, Team& team, std::vector<int32_t> cuts, bool is_local)
      : search_(search),
        cells_(search, by_row, by_column, gradients),
        team_(team),
        is_local_(is_local),
        least_rows_(is_local ? 1 : std::max<int64_t>(search.rules.min_rows, 1)),
        cuts_(std::move(cuts)) {}

  int64_t n_parts() const { return cuts_.size() - 1; }
  Part part(int64_t index) const { return index; }
  bool HasSums(const Bud&) const { return true; }
  int32_t FirstBin(Part part) const { return search_.first_bin[cuts_[part]]; }
  Sums TotalOf(const Bud& bud, Part) const { return bud.lists.total; }

  // Whether its cells far outnumber the bins, as in a one-hot table's upper nodes.
  bool IsTall(const Bud& bud) const { return cells_.BlocksIn(bud.rows.size) > 0; }

  template <class Use>
  void WithSides(const Split& split, int32_t at, const int32_t* rows, int64_t n_rows,
                 const Use& use) const {
    cells_.WithSides(split, at, rows, n_rows, use);
  }

  // As `DenseTable::Sum`. Only the root has no sibling.
  void Sum(Bud& bud, const int32_t* rows, Bud* sibling, int64_t sharers,
           const std::function<void(Bud&, Part)>& then) const {
    StartLists(bud, is_local_ ? cells_.TotalOf(rows, bud.rows.size) : bud.total, sibling);
    const bool is_tall = IsTall(bud);
    std::vector<Sums> whole;
    if (is_tall) whole = cells_.SumWholeRows(rows, bud.rows.size, sharers, team_);
    team_.For(n_parts(), [&](int64_t part) {
      if (is_tall) {
        List(bud, sibling, part, whole);
      } else if (sibling) {
        Divide(bud, *sibling, part, [&](const auto& bins, Sums* sums) {
          cells_.SumRows(rows, bud.rows.size, cuts_[part], cuts_[part + 1], bins, sums);
        });
      } else {
        SumColumns(bud, part);
      }
      then(bud, part);
      if (sibling) then(*sibling, part);
    });
  }

  // The sibling has their parent's lists.
  void StartLists(Bud& bud, const Sums& total, Bud* sibling) const {
    bud.lists = {total, std::vector<FilledBins>(n_parts())};
    if (sibling) sibling->lists.total = Less(sibling->lists.total, total);
  }

  // Of a node's rows, in some neighbouring parts.
  StoredSums SumStored(const Bud& bud, const int32_t* rows, Part first, Part stop,
                       int64_t sharers) const {
    if (!IsTall(bud)) return cells_.SumStored(bud, rows, cuts_[first], cuts_[stop]);
    const std::vector<Sums> whole = cells_.SumWholeRows(rows, bud.rows.size, sharers, team_);
    const StoredSums sums(FirstBin(first), FirstBin(stop));
    for (int32_t at = cuts_[first]; at < cuts_[stop]; ++at) {
      if (!IsSummed(search_, at)) continue;
      for (int32_t bin = search_.first_bin[at]; bin < search_.first_bin[at + 1]; ++bin) {
        if (whole[bin].back() > 0) sums.Add(bin, whole[bin]);
      }
    }
    return sums;
  }

  // As `Sum` does for one part, but from cells that are already summed by bin.
  template <class ByBin>
  void List(Bud& bud, Bud* sibling, Part part, const ByBin& stored) const {
    if (!sibling) return ListRoot(bud, part, stored);
    Divide(bud, *sibling, part, [&](const auto& bins, Sums* sums) {
      for (const int32_t bin : bins) *sums++ = stored[bin];
    });
  }

  // With every bin. A feature that is not listed has only zeros here.
  std::vector<int64_t> CopyOfSums(const Bud& bud, int32_t at) const {
    std::vector<int64_t> copy(3 * search_.BinsOf(at));
    auto put = [&](int32_t bin, const Sums& sums) { std::copy_n(sums.data(), 3, &copy[3 * bin]); };
    const Part part = std::upper_bound(cuts_.begin(), cuts_.end(), at) - cuts_.begin() - 1;
    const auto& [features, bins, sums] = bud.lists.parts[part];
    const auto first = std::lower_bound(bins.begin(), bins.end(), search_.first_bin[at]);
    const auto stop = std::lower_bound(first, bins.end(), search_.first_bin[at + 1]);
    if (first == stop) put(cells_.ZeroBin(at), bud.lists.total);
    for (auto bin = first; bin < stop; ++bin) {
      put(*bin - search_.first_bin[at], sums[bin - bins.begin()]);
    }
    return copy;
  }

  // As `DenseTable::Show`.
  template <class Then>
  SHARDFIT_APART void Show(const Bud& bud, Part part, SplitFinder<OneOutput>& finder,
                           const Then& then) const {
    const FilledBins& list = bud.lists.parts[part];
    const bool draws_by_node = search_.rules.draws_by_node;  // or else all listed ones were drawn
    int32_t begin = 0;
    for (const auto [at, stop] : list.features) {
      const FeatureSums sums{list.sums[begin].data(), &list.bins[begin], stop - begin,
                             search_.first_bin[at]};
      begin = stop;
      if (draws_by_node && !finder.Wants(search_.features[at])) continue;
      if (!finder.MayWin(sums)) continue;
      finder.Search(search_.features[at], search_.kinds[at], sums);
      then(at);
    }
  }

 private:
  FilledBins& RoomFor(Part part) const {
    return FilledBins::Room(cuts_[part + 1] - cuts_[part], FirstBin(part + 1) - FirstBin(part));
  }

  static Sums Less(const Sums& whole, const Sums& part) {
    return {whole[0] - part[0], whole[1] - part[1], whole[2] - part[2]};
  }

  template <class ByBin>
  SHARDFIT_APART void ListRoot(Bud& root, Part part, const ByBin& sums) const {
    ListWriter writer{RoomFor(part)};
    for (int32_t at = cuts_[part]; at < cuts_[part + 1]; ++at) {
      const int32_t first = search_.first_bin[at], stop = search_.first_bin[at + 1];
      Sums stored = {};
      for (int32_t bin = first; bin < stop; ++bin) AddTo(stored, sums[bin].data());
      if (stored.back() < least_rows_ || !IsSummed(search_, at)) continue;
      const int32_t zero_bin = first + cells_.ZeroBin(at);
      for (int32_t bin = first; bin < stop; ++bin) {
        writer.Add(bin, bin == zero_bin ? Less(root.lists.total, stored) : sums[bin]);
      }
      writer.EndFeature(at, true);
    }
    root.lists.parts[part] = writer.Copy();
  }

  SHARDFIT_APART void SumColumns(Bud& root, Part part) const {
    ListWriter writer{RoomFor(part)};
    for (int32_t at = cuts_[part]; at < cuts_[part + 1]; ++at) {
      if (cells_.CountOf(at) < least_rows_ || !IsSummed(search_, at)) continue;
      const int32_t first_bin = search_.first_bin[at], zero_bin = cells_.ZeroBin(at);
      Sums stored = {};
      int32_t zero = -1;  // its place in the list
      auto keep_place_for_zero = [&] {
        zero = writer.end;
        writer.Add(first_bin + zero_bin, {0, 0, 1});
      };
      cells_.SumColumn(at, [&](Bin bin, const Sums& sums) {
        if (zero < 0 && bin > zero_bin) keep_place_for_zero();
        writer.Add(first_bin + bin, sums);
        AddTo(stored, sums.data());
      });
      if (zero < 0) keep_place_for_zero();
      writer.list.sums[zero] = Less(root.lists.total, stored);  // which may be empty: no harm
      writer.EndFeature(at, stored.back() >= least_rows_);
    }
    root.lists.parts[part] = writer.Copy();
  }

  // Gives the smaller child its own list, and leaves the rest of the parent's to the larger.
  // `sum(bins, sums)` sums the smaller's stored cells in each of those bins.
  template <class Sum>
  SHARDFIT_APART void Divide(Bud& smaller, Bud& larger, Part part, const Sum& sum) const {
    FilledBins& list = larger.lists.parts[part];
    if (list.features.empty()) return;
    ListWriter small{FilledBins::Room(list.features.size(), list.bins.size())}, large{list};
    sum(list.bins, small.list.sums.data());

    // Each writer overwrites what has been read.
    int32_t begin = 0;
    for (size_t index = 0, count = list.features.size(); index < count; ++index) {
      const auto [at, stop] = list.features[index];
      const int32_t zero_bin = search_.first_bin[at] + cells_.ZeroBin(at);
      Sums stored = {};
      int32_t zero = begin;
      for (int32_t place = begin; place < stop; ++place) {
        AddTo(stored, small.list.sums[place].data());
        zero += list.bins[place] < zero_bin;
      }
      int64_t n_stored = larger.lists.total.back() + smaller.lists.total.back();
      if (zero < stop && list.bins[zero] == zero_bin) {
        small.list.sums[zero] = Less(smaller.lists.total, stored);
        n_stored -= list.sums[zero].back();
      }
      for (int32_t place = begin; place < stop; ++place) {
        const Sums own = small.list.sums[place];
        const int32_t bin = list.bins[place];
        large.Add(bin, Less(list.sums[place], own));
        small.Add(bin, own);
      }
      small.EndFeature(at, stored.back() >= least_rows_);
      large.EndFeature(at, n_stored - stored.back() >= least_rows_);
      begin = stop;
    }
    smaller.lists.parts[part] = small.Copy();
    list.features.resize(large.n_features);
    list.bins.resize(large.end);
    list.sums.resize(large.end);
  }

  const Search& search_;
  const SparseCells<Bin> cells_;
  Team& team_;
  const bool is_local_;
  const int64_t least_rows_;
  const std::vector<int32_t> cuts_;
};

}  // namespace shardfit
