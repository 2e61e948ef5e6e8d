// A worker holds some rows, and they vote on which features' sums are worth sending.
// This follows `VotingParallel` in src/shardfit/trees/growing/modes.py.
#pragma once

#include <map>
#include <optional>

#include "modes.h"

namespace shardfit {

template <class Table>
class VotingParallel {
 public:
  using Part = typename Table::Part;

  VotingParallel(const Expander<Table>& expander, Worker worker, int64_t top_k)
      : expander_(expander),
        table_(expander.table),
        search_(expander.search),
        worker_(worker),
        top_k_(top_k),
        local_rules_(Local(search_.rules, worker.links.count)) {}

  void Search(Batch& batch) const {
    Links& links = worker_.links;
    std::vector<Ballot> ballots(batch.size());
    worker_.For(batch.n_tasks(), [&](int64_t task) {
      auto nominate = [&](Bud& bud, Part some) {
        Nominate(bud, some, ballots[batch.NumberOf(bud, task)]);
      };
      if (batch.root) return expander_.Sum(*batch.root, nullptr, nominate);
      expander_.Divide(batch.families[task]);
      expander_.SumChildren(batch.families[task], nominate);
    });
    for (int64_t at = 0; at < batch.size(); ++at) {
      ballots[at].votes.resize(top_k_);
      links.PostToAll(at, ballots[at].votes.data(), top_k_ * sizeof(Vote));
    }
    links.Deliver();

    std::vector<std::vector<int32_t>> own(batch.size());
    worker_.For(batch.size(), [&](int64_t at) {
      if (expander_.MaySplit(batch[at])) own[at] = ShareOut(batch[at], Elect(batch[at], at), at);
    });
    links.Deliver();
    worker_.For(batch.size(), [&](int64_t at) {
      if (!own[at].empty()) SearchElected(batch[at], own[at], at);
    });
  }

 private:
  struct Vote {
    double score;  // the best local gain, times the local rows
    int64_t feature;

    bool operator<(const Vote& other) const {
      return std::tuple(-score, feature) < std::tuple(-other.score, other.feature);
    }
  };

  struct Ballot {
    SpinLock lock;
    std::vector<Vote> votes;  // the best first
  };

  // A worker sees only its share of a node's rows.
  static Rules Local(Rules rules, int64_t n_workers) {
    for (double* count : {&rules.min_rows, &rules.min_category_rows, &rules.min_set_rows}) {
      *count = std::max(std::floor(*count / n_workers), 1.0);
    }
    rules.min_child_weight /= n_workers;
    rules.min_gain = rules.min_gain_per_weight = 0;
    return rules;
  }

  static Features AsFeatures(const std::vector<int32_t>& list) {
    return {list.data(), list.data() + list.size()};
  }

  // The last vote of a full ballot is a bar that most features fail quickly.
  void Nominate(const Bud& bud, Part part, Ballot& ballot) const {
    if (!expander_.MaySplit(bud) || bud.rows.size == 0) return;
    std::vector<int64_t> record = expander_.NoSplit();
    Split& best = search_.SplitAt(record.data(), 0);
    auto finder = expander_.FinderFor(bud, local_rules_, table_.TotalOf(bud, part), true, best);
    double bar;
    auto vote_for = [&](std::optional<Vote> vote) {
      const std::lock_guard<SpinLock> lock(ballot.lock);
      auto& votes = ballot.votes;
      if (vote) votes.insert(std::upper_bound(votes.begin(), votes.end(), *vote), *vote);
      if (int64_t(votes.size()) > top_k_) votes.pop_back();
      const double last = int64_t(votes.size()) < top_k_ ? 0 : votes.back().score;
      finder.Restart(bar = last / bud.rows.size * (1 - 1e-9));
    };
    vote_for({});
    table_.Show(bud, part, finder, [&](int32_t at) {
      if (best.gain != bar) vote_for(Vote{best.gain * bud.rows.size, at});
    });
  }

  // A feature counts by its best vote. Seats that no gain claims go to those that were drawn first.
  std::vector<int32_t> Elect(const Bud& bud, int64_t tag) const {
    std::vector<Vote> votes;
    for (int64_t from = 0; from < worker_.links.count; ++from) {
      const Vote* first = worker_.links.Received<Vote>(from, tag);
      std::copy_if(first, first + top_k_, std::back_inserter(votes),
                   [](Vote x) { return x.score > 0; });
    }
    std::vector<int32_t> elected;
    std::vector<bool> is_elected(search_.n_features);
    auto fill_seats = [&] {
      const int64_t n_read = std::min<int64_t>(votes.size(), top_k_ * worker_.links.count);
      std::partial_sort(votes.begin(), votes.begin() + n_read, votes.end());
      votes.resize(n_read);
      for (const Vote vote : votes) {
        if (int64_t(elected.size()) == top_k_ || is_elected[vote.feature]) continue;
        is_elected[vote.feature] = true;
        elected.push_back(vote.feature);
      }
    };
    fill_seats();
    if (int64_t(elected.size()) == top_k_) return elected;
    votes.clear();
    for (int32_t at = 0; at < search_.n_features; ++at) {
      votes.push_back(
          {-double(std::max<int64_t>(Ticket(bud.query.key, at), bud.query.cutoff)), at});
    }
    fill_seats();
    return elected;
  }

  using Copies = std::map<int32_t, std::vector<int64_t>>;  // of each feature, with every bin

  Copies CopiesOfSums(const Bud& bud, const std::vector<int32_t>& features) const {
    Copies copies;
    for (const int32_t at : features) copies[at] = table_.CopyOfSums(bud, at);
    return copies;
  }

  // Sends each worker the sums of the features that it is to search, and returns this one's.
  std::vector<int32_t> ShareOut(const Bud& bud, const std::vector<int32_t>& elected,
                                int64_t tag) const {
    Links& links = worker_.links;
    std::vector<std::vector<int32_t>> shares(links.count);
    int64_t turn = tag;
    for (const int32_t at : elected) {
      if (IsSummed(search_, at)) shares[turn++ % links.count].push_back(at);
    }
    for (int64_t to = 0; to < links.count; ++to) {
      if (to == links.rank || shares[to].empty()) continue;
      Copies copies = CopiesOfSums(bud, shares[to]);
      auto sums_of = [&](int32_t at) { return copies[at].data(); };
      PostSums(search_, AsFeatures(shares[to]), links, to, tag, sums_of);
    }
    return shares[links.rank];
  }

  // In a copy, since the node's children will need its local sums.
  void SearchElected(Bud& bud, const std::vector<int32_t>& own, int64_t tag) const {
    Copies copies = CopiesOfSums(bud, own);
    auto sums_of = [&](int32_t at) { return copies[at].data(); };
    AddReceived(search_, AsFeatures(own), worker_.links, tag, sums_of);
    auto show = [&](auto& finder) {
      for (const int32_t at : own) {
        if (finder.Wants(at))
          finder.Search(at, search_.kinds[at], {sums_of(at), nullptr, search_.BinsOf(at)});
      }
    };
    expander_.SearchWith(bud, true, show);
    if (expander_.DrawsOn(bud)) expander_.SearchWith(bud, false, show);
  }

  const Expander<Table>& expander_;
  const Table& table_;
  const shardfit::Search& search_;
  const Worker worker_;
  const int64_t top_k_;
  const Rules local_rules_;
};

}  // namespace shardfit
