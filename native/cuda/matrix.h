// Binned rows, dense or sparse, as src/shardfit/trees/records.py describes them.
#pragma once

#include "block.h"

namespace shardfit::gpu {

// The cells outside their feature's zero bin. Its lines are rows, or else columns.
template <class Bin>
struct Sparse {
  const Bin* bins;
  const int32_t* indices;
  const int64_t* starts;
  const int32_t* zero_bins;
};

// For reading single cells. A sparse one's lines are rows, and a dense one has only `bins`.
template <class Bin>
struct Matrix : Sparse<Bin> {
  int64_t row_stride, feature_stride;

  SHARDFIT_DEVICE int32_t At(int64_t row, int32_t feature) const {
    if (!this->starts) return this->bins[row * row_stride + feature * feature_stride];
    const int64_t start = this->starts[row], size = this->starts[row + 1] - start;
    const int64_t at = start + CountUpTo(this->indices + start, size, feature) - 1;
    return at >= start && this->indices[at] == feature ? this->bins[at] : this->zero_bins[feature];
  }
};

}  // namespace shardfit::gpu
