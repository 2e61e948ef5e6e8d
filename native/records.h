// The records that kernels exchange with JAX. src/shardfit/trees/records.py describes them.
#pragma once

#include <cstdint>

namespace shardfit {

constexpr int kMissingBin = 0;
constexpr int kGradientBits = 30;

struct Sums {
  int64_t gradient, hessian, rows;

  Sums operator+(const Sums& other) const {
    return {gradient + other.gradient, hessian + other.hessian, rows + other.rows};
  }
  Sums operator-(const Sums& other) const {
    return {gradient - other.gradient, hessian - other.hessian, rows - other.rows};
  }
};

struct Segment {
  int32_t start, size;
};

// In memory, a split is followed by its category set.
struct Split {
  int64_t feature, threshold, missing_left, set_size;
  double gain;
  Sums left, right;

  int64_t* set() { return reinterpret_cast<int64_t*>(this + 1); }
  const int64_t* set() const { return reinterpret_cast<const int64_t*>(this + 1); }
};

struct Rules {
  double l2, min_child_weight, min_rows, category_smoothing, min_category_rows;
};

struct Node {
  int32_t feature, threshold, missing_left, set_size, set_start, left;
};

struct TreeSpan {
  int32_t first_node, n_nodes, first_output;
};

}  // namespace shardfit
