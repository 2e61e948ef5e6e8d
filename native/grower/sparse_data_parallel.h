// The `data` mode on sparse rows. A worker sums the stored cells of its own rows, and sends each
// filled bin to the owner of its feature. Only the owner keeps a node's list of those.
#pragma once

#include "modes.h"
#include "sparse_table.h"

namespace shardfit {

// Cuts the features into the same number of parts for each worker. All workers must cut alike,
// so it goes by bins alone.
inline std::vector<int32_t> PartsOfOwners(const Search& search, int64_t n_workers) {
  constexpr int64_t kMostEach = 256;  // so that a tag can name a node and a part
  const int32_t *const first = search.first_bin, *const last = first + search.n_features;
  const int64_t n_parts =
      n_workers * std::clamp<int64_t>(*last / (n_workers * kPartBins), 1, kMostEach);
  std::vector<int32_t> cuts;
  for (int64_t part = 0; part <= n_parts; ++part) {
    cuts.push_back(std::lower_bound(first, last, *last * part / n_parts) - first);
  }
  return cuts;
}

template <class Bin>
class SparseDataParallel {
 public:
  // The table has the `PartsOfOwners`.
  SparseDataParallel(const Expander<SparseTable<Bin>>& expander, Worker worker)
      : expander_(expander),
        table_(expander.table),
        worker_(worker),
        parts_each_(table_.n_parts() / worker.links.count) {}

  void Search(Batch& batch) const {
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      if (!batch.root) expander_.Divide(batch.families[task]);
      batch.ForEachToSum(expander_, task, [&](Bud& bud, Bud*) { PostSums(bud, task); });
    });
    worker_.links.Deliver();
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      batch.ForEachToSum(expander_, task,
                         [&](Bud& bud, Bud* sibling) { SearchOwnParts(bud, sibling, task); });
    });
  }

 private:
  int64_t Tag(int64_t task, int64_t part) const { return task * parts_each_ + part % parts_each_; }

  // One pass over the rows may serve several parts.
  void PostSums(const Bud& bud, int64_t task) const {
    const int64_t n_parts = table_.n_parts(), for_cache = table_.FirstBin(n_parts) / kPartBins;
    const int64_t threads = worker_.threads;
    const int64_t n_passes =
        table_.IsTall(bud) ? 1 : std::min(std::max(threads, for_cache), n_parts);
    worker_.team.For(n_passes, [&](int64_t pass) {
      const int64_t first = n_parts * pass / n_passes, stop = n_parts * (pass + 1) / n_passes;
      const StoredSums sums = table_.SumStored(bud, expander_.rows.Of(bud), first, stop, threads);
      auto& parcel = OwnScratch<std::vector<uint8_t>>();
      for (int64_t part = first; part < stop; ++part) {
        RunVectorised([&] { sums.Pack(table_.FirstBin(part), table_.FirstBin(part + 1), parcel); });
        worker_.links.Post(part / parts_each_, Tag(task, part), parcel.data(), parcel.size());
      }
    });
  }

  void SearchOwnParts(Bud& bud, Bud* sibling, int64_t task) const {
    const Links& links = worker_.links;
    table_.StartLists(bud, bud.total, sibling);
    worker_.team.For(parts_each_, [&](int64_t nth) {
      const int64_t part = links.rank * parts_each_ + nth;
      const StoredSums sums(table_.FirstBin(part), table_.FirstBin(part + 1));
      for (int64_t from = 0; from < links.count; ++from) {
        RunVectorised([&] { sums.AddPacked(links.Received<uint8_t>(from, Tag(task, part))); });
      }
      table_.List(bud, sibling, part, sums);
      sums.Clear();
      expander_.SearchPart(bud, part);
      if (sibling) expander_.SearchPart(*sibling, part);
    });
    expander_.SearchUndrawn(bud);
    if (sibling) expander_.SearchUndrawn(*sibling);
  }

  const Expander<SparseTable<Bin>>& expander_;
  const SparseTable<Bin>& table_;
  const Worker worker_;
  const int64_t parts_each_;
};

}  // namespace shardfit
