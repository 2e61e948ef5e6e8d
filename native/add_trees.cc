// Walks binned rows down trees, and adds the leaves' values to their margins.
#include "matrix.h"

namespace shardfit {
namespace {

constexpr int64_t kTaskRows = 2048;
constexpr int kLanes = 8;  // rows walked side by side, to hide the wait for each load
constexpr int kShallowLevels = 10;  // past these, it pays to ask whether all lanes have arrived

// A node as a step without branches. A row goes right if `bin - first` exceeds `range`, which
// the missing bin does by wrapping round when `first` is 1. A leaf steps to itself.
struct Step {
  uint32_t feature, first, range, left;
};

// Where a node's bits begin, one for each bin that goes right. Larger bins share bit `last`.
struct RightBits {
  uint32_t start, last;
};

struct Walk {
  std::vector<Step> steps;
  std::vector<RightBits> right_bits;  // empty if the tree has no categorical split
  std::vector<uint32_t> words = {0};  // the first serves all other nodes
  int depth = 0;

  Walk(const Node* nodes, uint32_t n_nodes, const int32_t* sets) : steps(n_nodes) {
    std::vector<int> depths(n_nodes, 0);
    for (uint32_t index = 0; index < n_nodes; ++index) {
      const Node& node = nodes[index];
      if (node.left == 0) {
        steps[index] = {0, 0, UINT32_MAX, index};
        continue;
      }
      depths[node.left] = depths[node.left + 1] = depths[index] + 1;
      depth = std::max(depth, depths[index] + 1);
      const uint32_t first = !node.missing_left;
      steps[index] = {uint32_t(node.feature), first, node.threshold - first, uint32_t(node.left)};
      if (node.set_size > 0) AddSet(index, sets + node.set_start, node.set_size);
    }
  }

  void AddSet(uint32_t index, const int32_t* set, int32_t size) {
    steps[index].range = UINT32_MAX;
    const uint32_t start = words.size(), last = *std::max_element(set, set + size) + 1;
    right_bits.resize(steps.size());
    right_bits[index] = {start, last};
    words.resize(start + last / 32 + 1, UINT32_MAX);
    for (int32_t i = 0; i < size; ++i) words[start + set[i] / 32] &= ~(1u << (set[i] % 32));
  }

  template <bool kHasSets, int kRows, class Bins>
  void FindLeaves(Bins bins, int64_t first_row, uint32_t* leaves) const {
    uint32_t at[kRows] = {};
    auto is_leaf = [&](uint32_t node) { return steps[node].left == node; };
    for (int level = 0; level < depth; ++level) {
      if (level >= kShallowLevels && level % 2 == 0 && std::all_of(at, at + kRows, is_leaf)) break;
#pragma GCC unroll 8
      for (int lane = 0; lane < kRows; ++lane) {
        const Step& step = steps[at[lane]];
        const uint32_t bin = bins.At(first_row + lane, step.feature);
        uint32_t goes_right = bin - step.first > step.range;
        if constexpr (kHasSets) {
          const RightBits bits = right_bits[at[lane]];
          const uint32_t bit = std::min(bin, bits.last);
          goes_right |= words[bits.start + bit / 32] >> (bit % 32) & 1;
        }
        at[lane] = step.left + goes_right;
      }
    }
    std::copy_n(at, kRows, leaves);
  }

  template <class Bins>
  void FindLeaves(Bins bins, int64_t first_row, int64_t n_rows, uint32_t* leaves) const {
    auto walk = [&](auto has_sets) {
      int64_t row = 0;
      for (; row + kLanes <= n_rows; row += kLanes) {
        FindLeaves<has_sets(), kLanes>(bins, first_row + row, leaves + row);
      }
      for (; row < n_rows; ++row) {
        FindLeaves<has_sets(), 1>(bins, first_row + row, leaves + row);
      }
    };
    right_bits.empty() ? walk(std::false_type{}) : walk(std::true_type{});
  }
};

// `margins` is the same buffer as the first argument.
ffi::Error AddTrees(ffi::ThreadPool pool, int64_t threads, Doubles, Int32s spans, Int32s nodes,
                    Int32s sets, Doubles values, Matrix matrix, ffi::Result<Doubles> margins) {
  const int64_t n_rows = margins->dimensions()[1];
  const int64_t n_trees = spans.dimensions()[0], leaf_width = values.dimensions()[1];
  const TreeSpan* span = View<TreeSpan>(spans);
  std::vector<Walk> walks;
  for (int64_t tree = 0; tree < n_trees; ++tree) {
    walks.emplace_back(View<Node>(nodes) + span[tree].first_node, span[tree].n_nodes,
                       sets.typed_data());
  }

  const int64_t n_tasks = (n_rows + kTaskRows - 1) / kTaskRows;
  auto add_to_rows = [&](auto bins, int64_t task) {
    const int64_t start = task * kTaskRows, size = std::min(kTaskRows, n_rows - start);
    uint32_t leaves[kTaskRows];
    for (int64_t tree = 0; tree < n_trees; ++tree) {
      walks[tree].FindLeaves(bins, start, size, leaves);
      for (int64_t output = 0; output < leaf_width; ++output) {
        const double* value = values.typed_data() + span[tree].first_node * leaf_width + output;
        const int64_t first_margin = (span[tree].first_output + output) * n_rows + start;
        double* margin = margins->typed_data() + first_margin;
        for (int64_t row = 0; row < size; ++row) margin[row] += value[leaves[row] * leaf_width];
      }
    }
  };
  threads = ThreadsFor(8 * n_rows * n_trees, threads);
  WithMatrix(matrix, [&](auto bins) {
    ParallelFor(pool, threads, n_tasks, [&](int64_t task) { add_to_rows(bins, task); });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_add_trees, AddTrees,
                BindKernel()
                    .Arg<Doubles>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Arg<Doubles>()
                    .RemainingArgs()
                    .Ret<Doubles>());

}  // namespace shardfit
