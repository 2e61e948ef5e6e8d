// As add_trees.cc, for one small tree and sparse bins by column. It visits only the stored cells of
// the splits' features: all other rows follow the zero bin, and so keep their node's label.
#include "../common/matrix.h"
#include "binding.h"

namespace shardfit {
namespace {

// Some neighbouring rows, each with the label of the node that it has reached.
class Labels {
 public:
  Labels(int64_t first, int64_t stop) : first_(first), stop_(stop), labels_(stop - first) {}

  uint16_t Of(int64_t row) const { return labels_[row - first_]; }

  // Relabels the rows at `from` that `turns(bin)` parts from the zero bin's.
  template <class Bin, class Turns>
  void Move(Sparse<Bin> columns, int32_t feature, const Turns& turns, uint16_t from, uint16_t to) {
    const Bin *run = columns.bins + columns.starts[feature], *next;
    for (const Bin* end = columns.bins + columns.starts[feature + 1]; run < end; run = next) {
      next = std::upper_bound(run, end, *run);
      if (!turns(*run)) continue;
      const int32_t* rows = columns.indices + (run - columns.bins);  // which rise, within a bin
      const int32_t* const last = std::lower_bound(rows, rows + (next - run), stop_);
      for (rows = std::lower_bound(rows, last, first_); rows < last; ++rows) {
        uint16_t& own = labels_[*rows - first_];
        own += (to - from) * (own == from);
      }
    }
  }

 private:
  const int64_t first_, stop_;
  std::vector<uint16_t> labels_;
};

// `margins` is the same buffer as the first argument.
ffi::Error AddByColumns(ffi::ThreadPool pool, int64_t threads, Doubles, Int32s spans,
                        Int32s node_words, Int32s sets, Doubles values, Matrix matrix,
                        ffi::Result<Doubles> margins) {
  const int64_t n_rows = margins->dimensions()[1], width = values.dimensions()[1];
  const TreeSpan span = *View<TreeSpan>(spans);
  const Node* nodes = View<Node>(node_words);
  threads = ThreadsFor(n_rows, threads);
  ParallelFor(pool, threads, threads, [&](int64_t task) {
    const int64_t first = n_rows * task / threads, stop = n_rows * (task + 1) / threads;
    Labels labels(first, stop);
    std::vector<uint16_t> node_labels(span.n_nodes), leaves(span.n_nodes);
    WithMatrix(matrix, [&](auto columns) {
      if constexpr (kIsSparse<decltype(columns)>) {
        for (int32_t at = 0; at < span.n_nodes; ++at) {  // parents come before their children
          const Node node = nodes[at];
          const uint16_t label = node_labels[at];
          leaves[label] = at;
          if (node.left == 0 || node.left + 1 >= span.n_nodes) continue;
          const int32_t* set = sets.typed_data() + node.set_start;
          const bool usual = node.GoesLeft(columns.zero_bins[node.feature], set);
          const uint16_t other = node.left + usual;
          node_labels[node.left + !usual] = label;
          node_labels[other] = other;
          auto turns = [&](int32_t bin) { return node.GoesLeft(bin, set) != usual; };
          labels.Move(columns, node.feature, turns, label, other);
        }
      }
    });
    for (int64_t output = 0; output < width; ++output) {
      double* margin = margins->typed_data() + (span.first_output + output) * n_rows;
      for (int64_t row = first; row < stop; ++row) {
        margin[row] += values.typed_data()[leaves[labels.Of(row)] * width + output];
      }
    }
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_add_by_columns, AddByColumns,
                BindTrees().RemainingArgs().Ret<Doubles>());

}  // namespace shardfit
