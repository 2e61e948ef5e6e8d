// Which node to expand next, and which splits the tree takes.
//
// Threads expand nodes in any order, and may run ahead. Splits are taken in one fixed order, the
// most urgent first, so the tree is the one that src/shardfit/trees/growing/best_first.py grows.
#pragma once

#include <deque>
#include <queue>
#include <tuple>

#include "bud.h"

namespace shardfit {

struct Limits {
  int64_t max_depth, max_leaves, by_level;  // 0 leaves for no limit
};

// Not safe for threads by itself.
class Agenda {
 public:
  explicit Agenda(Limits limits)
      : limits_(limits), n_wanted_(limits.max_leaves ? limits.max_leaves - 1 : INT64_MAX) {}

  bool is_done() const { return n_left() == 0 || open_.empty(); }
  const std::vector<Bud*>& taken() const { return taken_; }

  // Whether a node will ever be expanded, and so has a use for its histogram.
  bool MayExpand(const Bud& bud) const {
    return bud.split().gain > 0 && bud.depth + 1 < limits_.max_depth;
  }

  void Plant(Bud root) {
    Open(Keep(std::move(root)));
    TakeReady();
  }

  // Null if nothing is worth starting just now.
  Bud* Start() {
    if (is_done()) return nullptr;
    Bud* bud = limits_.max_leaves ? open_.top().bud : nullptr;
    if (bud && bud->stage != Bud::kWaiting && 2 * n_ahead_ >= n_left()) return nullptr;
    for (; !bud || bud->stage != Bud::kWaiting; waiting_.pop()) {
      if (waiting_.empty()) return nullptr;
      bud = waiting_.top().bud;
    }
    bud->stage = Bud::kStarted;
    ++n_ahead_;
    return bud;
  }

  void Finish(Bud& parent, Bud larger, Bud smaller) {
    parent.children[0] = Keep(std::move(larger));
    parent.children[1] = Keep(std::move(smaller));
    parent.stage = Bud::kExpanded;
    TakeReady();
  }

 private:
  struct Entry {
    std::tuple<int64_t, double, int64_t> urgency;
    Bud* bud;

    bool operator<(const Entry& other) const { return urgency < other.urgency; }
  };

  int64_t n_left() const { return n_wanted_ - taken_.size(); }

  Entry ByGain(Bud* bud, int64_t arrival) const {
    return {{limits_.by_level ? -bud->depth : 0, bud->split().gain, -arrival}, bud};
  }

  Bud* Keep(Bud found) {
    if (found.split().gain == 0) return nullptr;
    Bud* bud = &buds_.emplace_back(std::move(found));
    if (!MayExpand(*bud)) return bud;
    // With no limit on leaves, the newest goes first: that keeps few histograms, and warm ones.
    const int64_t arrival = buds_.size();
    waiting_.push(limits_.max_leaves ? ByGain(bud, arrival) : Entry{{arrival, 0, 0}, bud});
    return bud;
  }

  void Open(Bud* bud) {
    if (bud) open_.push(ByGain(bud, n_opened_++));
  }

  void TakeReady() {
    while (!is_done()) {
      Bud* bud = open_.top().bud;
      if (bud->stage != Bud::kExpanded && MayExpand(*bud) && n_left() > 1) return;
      open_.pop();
      n_ahead_ -= bud->stage != Bud::kWaiting;
      for (Bud* child : bud->children) {
        if (child) child->number = 2 * taken_.size() + 1 + child->is_right;
        Open(child);
      }
      taken_.push_back(bud);
    }
  }

  const Limits limits_;
  const int64_t n_wanted_;
  std::deque<Bud> buds_;
  std::priority_queue<Entry> open_;     // whose parents are taken
  std::priority_queue<Entry> waiting_;  // to be expanded; may hold some that have been
  std::vector<Bud*> taken_;
  int64_t n_opened_ = 0, n_ahead_ = 0;  // the second counts those started but not taken
};

}  // namespace shardfit
