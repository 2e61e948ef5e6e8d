// Walks rows down trees, a thread to a row, and adds their leaves to the margins.
#pragma once

#include "batch.h"
#include "matrix.h"

namespace shardfit::gpu {

template <class Bin>
struct AddTrees {
  static constexpr int kThreads = 256;

  struct Shared {};

  double* margins;
  Matrix<Bin> matrix;
  const TreeSpan* spans;
  const Node* nodes;
  const int32_t* sets;
  const double* values;
  int64_t n_rows, n_trees, leaf_width;

  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    block.Phase([&](int thread, Shared&) {
      const int64_t row = block.index * kThreads + thread;
      for (int64_t tree = 0; row < n_rows && tree < n_trees; ++tree) {
        const TreeSpan span = spans[tree];
        const double* leaf = values + LeafOf(row, span) * leaf_width;
        for (int64_t output = 0; output < leaf_width; ++output) {
          margins[(span.first_output + output) * n_rows + row] += leaf[output];
        }
      }
    });
  }

  SHARDFIT_DEVICE int64_t LeafOf(int64_t row, const TreeSpan& span) const {
    for (int64_t at = span.first_node;;) {
      const Node node = Load(nodes + at);
      if (node.left == 0) return at;
      const bool is_left = GoesLeft(node, sets + node.set_start, matrix.At(row, node.feature));
      at = int64_t{span.first_node} + node.left + !is_left;
    }
  }

  // In three loads and not six: a warp's threads are at different nodes, so each is a gather.
  SHARDFIT_DEVICE static Node Load(const Node* node) {
    struct alignas(8) Two {
      int32_t first, second;
    };
    const Two a = LoadAligned<Two>(&node->feature), b = LoadAligned<Two>(&node->missing_left);
    const Two c = LoadAligned<Two>(&node->set_start);
    return {{a.first, a.second, b.first, b.second}, c.first, c.second};
  }
};

}  // namespace shardfit::gpu
