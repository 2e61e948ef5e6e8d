// Grows one tree on several workers, a batch of nodes at a time. All keep the same agenda.
// The modes follow src/shardfit/trees/growing/modes.py.
#pragma once

#include "../links/links.h"
#include "../links/packing.h"
#include "dense_table.h"
#include "slots.h"

namespace shardfit {

// A worker's threads and its links.
struct Worker {
  ffi::ThreadPool& pool;
  int64_t threads;
  Team& team;
  Links& links;

  // The helpers leave afterwards, since another worker in this process may need their threads.
  void For(int64_t n_tasks, const std::function<void(int64_t)>& task) const {
    std::atomic<bool> is_done{false};
    ParallelFor(pool, threads, threads, [&](int64_t member) {
      if (member == 0) {
        team.For(n_tasks, task);
        is_done = true;
      }
      while (!is_done) {
        if (!team.Help()) std::this_thread::yield();
      }
    });
  }
};

// The nodes whose splits a step finds: the root, or else each family's children. A node's number
// among them is the tag of its parcels.
struct Batch {
  Bud* root;
  std::vector<Family> families;

  int64_t size() const { return root ? 1 : 2 * families.size(); }
  int64_t n_tasks() const { return root ? 1 : families.size(); }
  Bud& operator[](int64_t at) { return root ? *root : families[at / 2].children[at % 2]; }

  int64_t NumberOf(const Bud& bud, int64_t task) const {
    return root ? 0 : 2 * task + (&bud - families[task].children.data());
  }

  template <class Table, class Use>
  void ForEachToSum(const Expander<Table>& expander, int64_t task, const Use& use) {
    root ? use(*root, nullptr) : expander.ForEachToSum(families[task], use);
  }
};

// `mode.Search(batch)` finds this worker's best splits, of which all then take the best.
template <class Mode, class Table>
void GrowTogether(const Mode& mode, const Expander<Table>& expander, Links& links, Agenda& agenda,
                  Slots slots) {
  auto search = [&](Batch& batch) {
    mode.Search(batch);
    for (int64_t at = 0; at < batch.size(); ++at) {
      links.PostToAll(at, batch[at].record.data(), batch[at].record.size() * sizeof(int64_t));
    }
    links.Deliver();
    for (int64_t at = 0; at < batch.size(); ++at) {
      for (int64_t from = 0; from < links.count; ++from) {
        expander.search.KeepBetter(batch[at].split(), *links.Received<Split>(from, at));
      }
    }
  };
  slots.Plant(agenda, [&](int64_t slot) {
    Bud root = expander.Root(slot);
    Batch batch{&root, {}};
    search(batch);
    return root;
  });
  while (!agenda.is_done()) {
    Batch batch{nullptr, {}};
    while (Bud* parent = slots.can_lend() ? agenda.Start() : nullptr) {
      batch.families.push_back(slots.Start(*parent));
    }
    search(batch);
    for (Family& family : batch.families) slots.Finish(family, agenda);
  }
}

template <class SumsOf>
void PostSums(const Search& search, Features features, Links& links, int64_t to, int64_t tag,
              const SumsOf& sums_of) {
  int64_t most = Packing::kSlack;
  for (const int32_t at : features) most += Packing::MostBytes(search.BinsOf(at));
  auto& bytes = OwnScratch<std::vector<uint8_t>>();
  Widen(bytes, most);
  uint8_t* end = bytes.data();
  RunVectorised([&] {
    for (const int32_t at : features) end = Packing::Pack(sums_of(at), search.BinsOf(at), end);
  });
  links.Post(to, tag, bytes.data(), end - bytes.data() + Packing::kSlack);
}

// Adds the other workers' sums of these features to those at `sums_of(feature)`.
template <class SumsOf>
void AddReceived(const Search& search, Features features, const Links& links, int64_t tag,
                 const SumsOf& sums_of) {
  for (int64_t from = 0; from < links.count; ++from) {
    if (from == links.rank) continue;
    const uint8_t* next = links.Received<uint8_t>(from, tag);
    RunVectorised([&] {
      for (const int32_t at : features) next = Packing::AddTo(sums_of(at), search.BinsOf(at), next);
    });
  }
}

// A worker holds some dense rows. It gets the sums of its own share of the features to search.
template <class Table>
class DataParallel {
 public:
  DataParallel(const Expander<Table>& expander, Worker worker)
      : expander_(expander), table_(expander.table), worker_(worker) {
    const Features all = table_.summed();
    int64_t n_bins = 0, before = 0;
    for (const int32_t at : all) n_bins += expander.search.BinsOf(at);
    const int32_t* next = all.first;
    for (int64_t rank = 1; rank <= worker.links.count; ++rank) {
      const int32_t* first = next;
      while (next < all.stop && before * worker.links.count < n_bins * rank)
        before += expander.search.BinsOf(*next++);
      shares_.push_back({first, next});
    }
  }

  void Search(Batch& batch) const {
    Links& links = worker_.links;
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      if (!batch.root) expander_.Divide(batch.families[task]);
      batch.ForEachToSum(expander_, task, [&](Bud& bud, Bud*) {
        expander_.Sum(bud, nullptr, [](Bud&, Features) {});
        auto sums_of = [&](int32_t at) { return table_.SumsOf(bud, at); };
        worker_.team.For(links.count, [&](int64_t to) {
          if (to == links.rank) return;
          PostSums(expander_.search, shares_[to], links, to, batch.NumberOf(bud, task), sums_of);
        });
      });
    });
    links.Deliver();
    const Features own = shares_[links.rank];
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      batch.ForEachToSum(expander_, task, [&](Bud& bud, Bud* sibling) {
        auto sums_of = [&](int32_t at) { return table_.SumsOf(bud, at); };
        AddReceived(expander_.search, own, links, batch.NumberOf(bud, task), sums_of);
        SearchShare(bud, own);
        if (!sibling) return;
        table_.Subtract(*sibling, bud, own);
        SearchShare(*sibling, own);
      });
    });
  }

 private:
  void SearchShare(Bud& bud, Features own) const {
    expander_.SearchPart(bud, own);
    if (expander_.DrawsOn(bud)) expander_.SearchPart(bud, own, false);
  }

  const Expander<Table>& expander_;
  const Table& table_;
  const Worker worker_;
  std::vector<Features> shares_;  // of about as many bins each
};

// A worker holds some features of all rows. A split's owner sends a bit for each row of its node.
template <class Table>
class FeatureParallel {
 public:
  FeatureParallel(const Expander<Table>& expander, Worker worker)
      : expander_(expander), worker_(worker) {}

  void Search(Batch& batch) const {
    if (batch.root) return worker_.For(1, [&](int64_t) { expander_.SearchRoot(*batch.root); });
    Links& links = worker_.links;
    worker_.For(batch.n_tasks(),
                [&](int64_t task) { PostSides(*batch.families[task].parent, task); });
    links.Deliver();
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      Family& family = batch.families[task];
      expander_.Divide(family, [&] { return SortByReceived(*family.parent, task); });
      expander_.SearchChildren(family);
    });
  }

 private:
  static constexpr int64_t kChunkRows = RowLists::kChunkRows;

  // Those who do not own the split send an empty bitmap. A bitmap's first byte says which it is.
  void PostSides(const Bud& bud, int64_t tag) const {
    const bool is_sent = expander_.Holds(bud.split().feature) && expander_.HasChildToSplit(bud);
    std::vector<uint8_t> bitmap(1 + is_sent * (bud.rows.size + 7) / 8, is_sent);
    if (is_sent) {
      expander_.WithSides(bud, [&](const auto& find_sides) {
        worker_.team.For((bud.rows.size + kChunkRows - 1) / kChunkRows, [&](int64_t chunk) {
          const int64_t first = chunk * kChunkRows;
          find_sides(first, std::min(kChunkRows, bud.rows.size - first), &bitmap[1 + first / 8]);
        });
      });
    }
    worker_.links.PostToAll(tag, bitmap.data(), bitmap.size());
  }

  // In order, since the bits are by place in the node.
  int64_t SortByReceived(const Bud& bud, int64_t tag) const {
    const uint8_t* bitmap = worker_.links.Received<uint8_t>(0, tag);
    for (int64_t from = 1; !bitmap[0]; ++from) bitmap = worker_.links.Received<uint8_t>(from, tag);
    return expander_.rows.Sort(bud, true, [&](int64_t first, int64_t size, uint8_t* sides) {
      std::copy_n(bitmap + 1 + first / 8, (size + 7) / 8, sides);
    });
  }

  const Expander<Table>& expander_;
  const Worker worker_;
};

}  // namespace shardfit
