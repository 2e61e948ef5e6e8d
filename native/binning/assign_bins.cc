// Turns numbers into bins, dense or sparse. Python calls it directly, so binning needs no JAX.
// A value's bin is 1 plus the number of edges below it.
#include <vector>

#include "../common/columns.h"
#include "edge_search.h"
#include "../common/records.h"

namespace shardfit {

// src/shardfit/fields/binning.py fills these in.
struct FeatureEdges {
  int64_t feature;
  const float* edges;
  int64_t n_edges;
};

namespace {

// A block of rows and columns stays cached from column to column.
constexpr int64_t kBlockRows = 128, kBlockColumns = 32;
constexpr int kLanes = 8;

int32_t BinOf(float value, int32_t n_below) { return value == value ? n_below + 1 : kMissingBin; }

template <class Search, class Bin>
void BinColumns(const NumberColumn* columns, const FeatureEdges* features, int64_t n_columns,
                int64_t start, int64_t stop, Bin* bins, int64_t n_features) {
  EdgeTree trees[kBlockColumns];
  auto has_tree = [&](int64_t at) {
    return kHasVectors<Search> && stop - start > kLanes &&
           features[at].n_edges <= EdgeTree::kMostEdges;
  };
  for (int64_t at = 0; at < n_columns; ++at) {
    if (has_tree(at)) trees[at].Fill(features[at].edges, features[at].n_edges);
  }
  float values[kBlockRows] = {};
  int32_t found[kBlockRows];
  for (int64_t row = start; row < stop; row += kBlockRows) {
    const int64_t count = std::min(kBlockRows, stop - row), next = row + count;
    for (int64_t at = 0; at < n_columns; ++at) {
      // Each column fetches a share of the next block's rows.
      for (int64_t i = next + at; i < std::min(next + kBlockRows, stop); i += n_columns) {
        for (int64_t one : {int64_t{0}, n_columns / 2, n_columns - 1}) columns[one].Prefetch(i);
        __builtin_prefetch(bins + i * n_features + features[n_columns - 1].feature, 1);
      }
      const NumberColumn column = columns[at];
      const FeatureEdges own = features[at];
      WithValueType(column, [&](auto type) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < count; ++i) values[i] = column.At<decltype(type)>(row + i);
      });
      if (!has_tree(at)) {
        for (int64_t i = 0; i < count; i += kLanes) {
          CountByHalving<kLanes>(own.edges, own.n_edges, values + i, found + i);
        }
      } else if constexpr (kHasVectors<Search>) {
        Search::CountBelow(trees[at], values, count, found);
      }
      for (int64_t i = 0; i < count; ++i) found[i] = BinOf(values[i], found[i]);
      Bin* first = bins + row * n_features + own.feature;
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i) first[i * n_features] = found[i];
    }
  }
}

// The edges of a sparse matrix's features. Feature f has those from starts[f] up to starts[f + 1].
struct RaggedEdges {
  const float* edges;
  const int64_t* starts;
  int64_t n_features;

  template <class Search>
  int32_t CountBelow(int64_t feature, float value) const {
    int64_t at = starts[feature], size = starts[feature + 1] - at;
    if constexpr (kHasVectors<Search>) {
      if (starts[feature + 1] + kFan <= starts[n_features]) {
        for (; size > kFan; size -= size / 2) at += edges[at + size / 2] < value ? size / 2 : 0;
        return at - starts[feature] + Search::CountBelow(edges + at, size, value);
      }
    }
    int32_t below;
    CountByHalving<1>(edges + at, size, &value, &below);
    return below;
  }
};

}  // namespace

// Fills the given features of rows `start` up to `stop`, in a matrix of 8- or 16-bit bins.
SHARDFIT_EXPORT void shardfit_assign_bins(const NumberColumn* columns, const FeatureEdges* features,
                                          int64_t n_columns, int64_t start, int64_t stop,
                                          void* bins, int64_t n_features, int64_t bin_bytes) {
  WithSearch([=](auto search) {
    WithBinsAt(bins, bin_bytes, [=](auto* typed) {
      for (int64_t at = 0; at < n_columns; at += kBlockColumns) {
        const int64_t count = std::min(kBlockColumns, n_columns - at);
        BinColumns<decltype(search)>(columns + at, features + at, count, start, stop, typed,
                                     n_features);
      }
    });
  });
}

// Bins the entries of a sparse matrix.
SHARDFIT_EXPORT void shardfit_assign_entry_bins(int64_t n_entries, const int32_t* features,
                                                const float* values, const float* edges,
                                                const int64_t* starts, int64_t n_features,
                                                uint16_t* bins) {
  constexpr int64_t kAhead = 16;  // features come in no order, so their edges are seldom cached
  const RaggedEdges ragged = {edges, starts, n_features};
  WithSearch([=](auto search) {
    for (int64_t entry = 0; entry < n_entries; ++entry) {
      if (entry + 2 * kAhead < n_entries) {
        __builtin_prefetch(starts + features[entry + 2 * kAhead]);
        const int64_t ahead = starts[features[entry + kAhead]];
        __builtin_prefetch(edges + ahead);
        __builtin_prefetch(edges + std::min(ahead + kFan - 1, starts[n_features]));
      }
      const float value = values[entry];
      bins[entry] = BinOf(value, ragged.CountBelow<decltype(search)>(features[entry], value));
    }
  });
}

// Copies the entries outside their zero bins, and returns their count. The rows' ends count from
// the first entry, both before and after.
SHARDFIT_EXPORT int64_t shardfit_drop_zero_bins(int64_t n_rows, int64_t* row_ends,
                                                const int32_t* features, const uint16_t* bins,
                                                const int32_t* zero_bins, int32_t* kept_features,
                                                uint16_t* kept_bins) {
  // First alone, as each store below would wait for the look-up before it.
  std::vector<uint8_t> is_kept(n_rows ? row_ends[n_rows - 1] : 0);
  for (size_t entry = 0; entry < is_kept.size(); ++entry) {
    is_kept[entry] = bins[entry] != zero_bins[features[entry]];
  }
  int64_t entry = 0, n_kept = 0;
  for (int64_t row = 0; row < n_rows; ++row) {
    for (const int64_t end = row_ends[row]; entry < end; ++entry) {
      kept_features[n_kept] = features[entry];
      kept_bins[n_kept] = bins[entry];
      n_kept += is_kept[entry];
    }
    row_ends[row] = n_kept;
  }
  return n_kept;
}

}  // namespace shardfit
