// Grows a tree on several threads. Each expands a node of its own, or else helps with another's.
#pragma once

#include "agenda.h"
#include "expander.h"

namespace shardfit {

// Lends the pool's slots. A node being expanded needs two; waiting nodes may keep the rest.
class Slots {
 public:
  Slots(int64_t n_slots, int64_t threads)
      : most_busy_(std::clamp<int64_t>(n_slots / 4, 1, threads)),
        most_kept_(n_slots - 2 * most_busy_) {
    while (n_slots > 0) free_.push_back(--n_slots);
  }

  bool can_lend() const { return n_busy_ < most_busy_; }

  std::array<int64_t, 2> Lend(int64_t kept) {
    ++n_busy_;
    n_kept_ -= kept >= 0;
    return {kept >= 0 ? kept : Take(), Take()};
  }

  // Ends a loan, and sets to -1 each slot that is not kept.
  void Settle(int64_t& first, bool first_is_wanted, int64_t& second, bool second_is_wanted) {
    --n_busy_;
    KeepOrFree(first, first_is_wanted);
    KeepOrFree(second, second_is_wanted);
  }

 private:
  int64_t Take() {
    const int64_t slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void KeepOrFree(int64_t& slot, bool is_wanted) {
    if (is_wanted && n_kept_ < most_kept_) {
      ++n_kept_;
    } else {
      free_.push_back(std::exchange(slot, -1));
    }
  }

  const int64_t most_busy_, most_kept_;
  int64_t n_busy_ = 0, n_kept_ = 0;
  std::vector<int64_t> free_;  // the last was used last, so may still be cached
};

template <class Bin>
class Grower {
 public:
  Grower(const Search& search, Ground<Bin> ground, Limits limits, int64_t n_slots, int64_t threads)
      : expander_(search, ground, team_, threads), agenda_(limits), slots_(n_slots, threads) {}

  // Every thread calls this, and one of them plants the root.
  SHARDFIT_APART void Work(bool plants) {
    if (plants) Plant();
    for (int64_t seen = 0; !is_done_;) {
      if (const int64_t now = n_changes_; now != seen) {
        seen = now;
        ExpandWhileAny();
      } else if (!team_.Help()) {
        std::this_thread::yield();
      }
    }
  }

  const Bud& root() const { return root_; }
  const std::vector<Bud*>& taken() const { return agenda_.taken(); }

 private:
  void Plant() {
    auto [slot, spare] = slots_.Lend(-1);
    root_ = expander_.Root(slot);
    slots_.Settle(root_.query.slot, true, spare, false);
    agenda_.Plant(root_);
    Announce();
  }

  void ExpandWhileAny() {
    std::unique_lock<SpinLock> lock(lock_);
    while (Bud* parent = slots_.can_lend() ? agenda_.Start() : nullptr) {
      const auto lent = slots_.Lend(parent->query.slot);
      lock.unlock();
      auto [larger, smaller] = expander_.Children(*parent, lent);
      lock.lock();
      slots_.Settle(larger.query.slot, agenda_.MayExpand(larger), smaller.query.slot,
                    agenda_.MayExpand(smaller));
      agenda_.Finish(*parent, std::move(larger), std::move(smaller));
      Announce();
    }
  }

  void Announce() {
    is_done_ = agenda_.is_done();
    ++n_changes_;
  }

  Team team_;
  const Expander<Bin> expander_;
  Bud root_;
  SpinLock lock_;  // of the agenda and the slots, once the root is planted
  Agenda agenda_;
  Slots slots_;
  std::atomic<int64_t> n_changes_{0};
  std::atomic<bool> is_done_{false};
};

}  // namespace shardfit
