// As scoring/add_trees.cc, for one tree whose features lie on several workers. At each level, a
// split's owner sends a bit for each row that has reached it.
#include <numeric>
#include <optional>
#include <utility>

#include "../binning/sorting.h"
#include "../common/matrix.h"
#include "../scoring/binding.h"
#include "../scoring/walk.h"
#include "links.h"

namespace shardfit {
namespace {

constexpr int64_t kTaskRows = 1 << 16;

struct Share {
  int32_t first, stop;  // features

  bool Has(const Node& node) const {
    return node.left && node.feature >= first && node.feature < stop;
  }
};

// Stands in for a table of each bin's side, and leaves the bins as they are.
struct SameBins {
  uint8_t operator[](uint8_t bin) const { return bin; }
};

// Sets a byte for each of some rows at a node, whose feature has the place `at` here.
template <class Bins>
void FindSidesAt(const Node& node, const int32_t* sets, Bins bins, int32_t at, const int32_t* rows,
                 int64_t n_rows, uint8_t* __restrict is_left) {
  if constexpr (std::is_same_v<Bins, Dense<uint8_t>>) {
    if (node.set_size == 0) {  // the bins are fetched first, so that comparing them vectorises
      FindSides(bins.bins + at * bins.line_size, SameBins(), rows, n_rows, is_left);
      const Step step = Step::OfNumber(node);
      const uint8_t first = step.first, range = step.range;
      for (int64_t i = 0; i < n_rows; ++i) is_left[i] = -(uint8_t(is_left[i] - first) <= range);
      return;
    }
  }
  for (int64_t i = 0; i < n_rows; ++i) {
    const uint32_t bin = kIsSparse<Bins> ? bins.At(rows[i], at) : bins.At(at, rows[i]);
    is_left[i] = -node.GoesLeft(bin, sets + node.set_start);
  }
}

// A run of rows on its way down the tree, sorted by the node that each has reached.
class Descent {
 public:
  Descent(const Node* nodes, int32_t* rows, Segment run) : nodes_(nodes), rows_(rows), run_(run) {
    std::iota(rows + run.start, rows + run.start + run.size, run.start);
    Reach(0, run.start, run.size);
  }

  // A bitmap for each of this worker's splits that a row has reached.
  template <class Bins>
  std::vector<uint8_t> OwnSides(Bins bins, Share own, const int32_t* sets) const {
    std::vector<uint8_t> bitmaps;
    uint8_t* const is_left = Room().is_left;
    for (const auto [at, start, size] : at_splits_) {
      const Node& node = nodes_[at];
      if (!own.Has(node)) continue;
      FindSidesAt(node, sets, bins, node.feature - own.first, rows_ + start, size, is_left);
      const size_t end = bitmaps.size();
      bitmaps.resize(end + (size + 7) / 8);
      PackSides(is_left, size, &bitmaps[end]);
    }
    return bitmaps;
  }

  // Goes down a level, by each worker's `OwnSides`.
  void Step(const std::vector<Share>& shares, const Links& links, int64_t tag) {
    const std::vector<Group> parents = std::exchange(at_splits_, {});
    for (int64_t from = 0; from < links.count; ++from) {
      const uint8_t* next = links.Received<uint8_t>(from, tag);
      for (const Group& group : parents) {
        if (!shares[from].Has(nodes_[group.node])) continue;
        Divide(group, next);
        next += (group.size + 7) / 8;
      }
    }
  }

  // In order of row, since the margins are not cached.
  void AddLeaves(const double* values, double* margins) const {
    int32_t* const leaves = Room().numbers;
    for (const auto [at, start, size] : at_leaves_) {
      for (int32_t i = start; i < start + size; ++i) leaves[rows_[i] - run_.start] = at;
    }
    for (int32_t i = 0; i < run_.size; ++i) margins[run_.start + i] += values[leaves[i]];
  }

 private:
  struct Group {
    int32_t node, start, size;
  };

  struct Scratch {
    uint8_t is_left[kTaskRows];
    int32_t numbers[kTaskRows];
  };

  static Scratch& Room() {
    auto& room = OwnScratch<std::vector<Scratch>>();
    Widen(room, 1);
    return room[0];
  }

  void Reach(int32_t node, int32_t start, int32_t size) {
    if (size > 0) (nodes_[node].left ? at_splits_ : at_leaves_).push_back({node, start, size});
  }

  void Divide(Group group, const uint8_t* bitmap) {
    int32_t *const rows = rows_ + group.start, *const rights = Room().numbers;
    const int32_t n_left = SortBySides(bitmap, rows, group.size, rows, rights);
    std::copy_n(rights, group.size - n_left, rows + n_left);
    Reach(nodes_[group.node].left, group.start, n_left);
    Reach(nodes_[group.node].left + 1, group.start + n_left, group.size - n_left);
  }

  const Node* nodes_;
  int32_t* rows_;
  Segment run_;
  std::vector<Group> at_splits_, at_leaves_;
};

int32_t DepthOf(const Node* nodes, int32_t n_nodes) {
  std::vector<int32_t> depths(n_nodes);
  for (int32_t at = 0; at < n_nodes; ++at) {  // parents come before their children
    if (const int32_t left = nodes[at].left) depths[left] = depths[left + 1] = depths[at] + 1;
  }
  return *std::max_element(depths.begin(), depths.end());
}

// `margins` is the same buffer as the first argument. Dense bins are by column, and sparse by row.
ffi::Error AddByOwners(ffi::ThreadPool pool, int64_t threads, Doubles, Int32s spans,
                       Int32s node_words, Int32s sets, Doubles values, Int64s link_address,
                       Int32s features, Matrix matrix, ffi::Result<Doubles> margins,
                       ffi::Result<Int32s> rows) try {
  Links& links = **View<Links*>(link_address);
  const TreeSpan span = *View<TreeSpan>(spans);
  const Node* nodes = View<Node>(node_words);
  const int32_t* held = features.typed_data();  // padded with -1
  const Share own{held[0], *std::max_element(held, held + features.element_count()) + 1};
  const int64_t n_rows = margins->dimensions()[1], n_tasks = (n_rows + kTaskRows - 1) / kTaskRows;
  double* const margin = margins->typed_data() + span.first_output * n_rows;
  const int32_t depth = DepthOf(nodes, span.n_nodes);
  std::vector<std::optional<Descent>> runs(n_tasks);
  std::vector<Share> shares(links.count);

  // A run takes its step and finds the next sides in one task, while its rows are cached.
  for (int32_t level = 0;; ++level) {
    WithMatrix(matrix, [&](auto bins) {
      ParallelFor(pool, threads, n_tasks, [&](int64_t task) {
        if (level == 0) {
          const int64_t start = task * kTaskRows;
          const Segment run{int32_t(start), int32_t(std::min(kTaskRows, n_rows - start))};
          runs[task].emplace(nodes, rows->typed_data(), run);
        } else {
          runs[task]->Step(shares, links, task);
        }
        if (level == depth) return runs[task]->AddLeaves(values.typed_data(), margin);
        const auto bitmap = runs[task]->OwnSides(bins, own, sets.typed_data());
        links.PostToAll(task, bitmap.data(), bitmap.size());
      });
    });
    if (level == depth) break;
    links.PostToAll(n_tasks, &own, sizeof own);
    links.Deliver();
    for (int64_t from = 0; from < links.count; ++from) {
      shares[from] = *links.Received<Share>(from, n_tasks);
    }
  }
  return ffi::Error::Success();
} catch (const LostWorker& lost) {
  return ffi::Error(ffi::ErrorCode::kUnavailable, lost.what());
}

}  // namespace

SHARDFIT_KERNEL(shardfit_add_by_owners, AddByOwners,
                BindTrees().Arg<Int64s>().Arg<Int32s>().RemainingArgs().Ret<Doubles>()
                    .Ret<Int32s>());  // scratch

}  // namespace shardfit
