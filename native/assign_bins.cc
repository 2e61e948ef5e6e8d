// Turns numbers into bins, dense or sparse. Python calls it directly, so binning needs no JAX.
#include <algorithm>
#include <cstdint>

#include "instructions.h"
#include "records.h"

namespace shardfit {

// src/shardfit/fields/binning.py fills these in.
struct NumberColumn {
  int64_t feature;
  const char* values;
  int64_t stride, value_bytes;
  const float* edges;
  int64_t n_edges;
};

namespace {

constexpr int64_t kBlockRows = 256;  // whole rows of a block stay cached from column to column
constexpr int kLanes = 8;

// A value's bin is 1 plus the number of edges below it. This is a binary search without
// branches, for several rows side by side.
template <int kRows, class Value, class Bin>
void Search(const NumberColumn& column, int64_t row, Bin* bins, int64_t n_features) {
  const float* edges = column.edges;
  const int64_t n_edges = column.n_edges;
  float value[kRows];
  int64_t below[kRows] = {};
  for (int lane = 0; lane < kRows; ++lane) {
    value[lane] = *reinterpret_cast<const Value*>(column.values + (row + lane) * column.stride);
  }
  for (int64_t size = n_edges; size > 1; size -= size / 2) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kRows; ++lane) {
      const int64_t middle = below[lane] + size / 2;
      below[lane] = edges[middle] < value[lane] ? middle : below[lane];
    }
  }
  for (int lane = 0; lane < kRows; ++lane) {
    const int64_t bin = 1 + below[lane] + (n_edges > 0 && edges[below[lane]] < value[lane]);
    const bool is_missing = value[lane] != value[lane];
    bins[(row + lane) * n_features + column.feature] = is_missing ? kMissingBin : bin;
  }
}

template <class Value, class Bin>
void BinColumn(NumberColumn column, int64_t row, int64_t stop, Bin* bins, int64_t n_features) {
  for (; row + kLanes <= stop; row += kLanes) Search<kLanes, Value>(column, row, bins, n_features);
  for (; row < stop; ++row) Search<1, Value>(column, row, bins, n_features);
}

template <class Bin>
void BinRows(const NumberColumn* columns, int64_t n_columns, int64_t start, int64_t stop,
             Bin* bins, int64_t n_features) {
  for (int64_t row = start; row < stop; row += kBlockRows) {
    const int64_t end = std::min(row + kBlockRows, stop);
    for (const NumberColumn* column = columns; column < columns + n_columns; ++column) {
      if (column->value_bytes == sizeof(float)) {
        BinColumn<float>(*column, row, end, bins, n_features);
      } else {
        BinColumn<double>(*column, row, end, bins, n_features);
      }
    }
  }
}

}  // namespace

// Fills the given columns of rows `start` up to `stop`, in a matrix of 8- or 16-bit bins.
SHARDFIT_EXPORT void shardfit_assign_bins(const NumberColumn* columns, int64_t n_columns,
                                          int64_t start, int64_t stop, void* bins,
                                          int64_t n_features, int64_t bin_bytes) {
  RunVectorised([=] {
    if (bin_bytes == 1) {
      BinRows(columns, n_columns, start, stop, static_cast<uint8_t*>(bins), n_features);
    } else {
      BinRows(columns, n_columns, start, stop, static_cast<uint16_t*>(bins), n_features);
    }
  });
}

// Bins the entries of a sparse matrix. Feature f has edges[starts[f]] up to edges[starts[f + 1]].
SHARDFIT_EXPORT void shardfit_assign_entry_bins(int64_t n_entries, const int64_t* features,
                                                const float* values, const float* edges,
                                                const int64_t* starts, uint16_t* bins) {
  constexpr int64_t kAhead = 16;  // features come in no order, so their edges are seldom cached
  for (int64_t entry = 0; entry < n_entries; ++entry) {
    if (entry + 2 * kAhead < n_entries) {
      __builtin_prefetch(starts + features[entry + 2 * kAhead]);
      __builtin_prefetch(edges + starts[features[entry + kAhead]]);
    }
    const int64_t* own = starts + features[entry];
    const NumberColumn column = {0, reinterpret_cast<const char*>(values), sizeof(float),
                                 sizeof(float), edges + own[0], own[1] - own[0]};
    Search<1, float>(column, entry, bins, 1);
  }
}

}  // namespace shardfit
