// Chooses bin edges. This follows `quantile_edges` in src/shardfit/fields/fitting.py, to the bit.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "../common/columns.h"
#include "../common/instructions.h"

namespace shardfit {
namespace {

// A feature's distinct values, rising, and the number of rows that have each.
struct Tally {
  std::vector<float> values;
  std::vector<int32_t> counts;
  int64_t size = 0;

  // The sorted numbers have no NaN. `n_zeros` more rows hold a zero.
  void Count(const float* sorted, int64_t n_sorted, int32_t n_zeros) {
    values.resize(std::max<size_t>(values.size(), n_sorted + 1));
    counts.resize(values.size());
    size = 0;
    for (int64_t i = 0; i < n_sorted; ++i) {
      values[size] = sorted[i] + 0.0f;  // the sum turns -0 into 0
      counts[size] = i + 1;
      size += i + 1 == n_sorted || sorted[i] != sorted[i + 1];
    }
    for (int64_t i = size - 1; i > 0; --i) counts[i] -= counts[i - 1];
    if (n_zeros > 0) AddZeros(n_zeros);
  }

  void AddZeros(int32_t n_zeros) {
    const int64_t at = std::lower_bound(&values[0], &values[size], 0.0f) - &values[0];
    if (at == size || values[at] != 0) {
      std::copy_backward(&values[at], &values[size], &values[size] + 1);
      std::copy_backward(&counts[at], &counts[size], &counts[size] + 1);
      values[at] = counts[at] = 0;
      ++size;
    }
    counts[at] += n_zeros;
  }

  // A value that fills more than a bin counts as one bin, which leaves the rest more bins.
  double BinSize(int64_t max_bins) const {
    double bin_size = INFINITY;
    for (int32_t heavy = INT32_MAX;; heavy = std::ceil(bin_size)) {
      int32_t light_rows = 0, n_heavy = 0;
      for (int64_t i = 0; i < size; ++i) {
        light_rows += counts[i] < heavy ? counts[i] : 0;
        n_heavy += counts[i] >= heavy;
      }
      const double smaller = double(light_rows) / (max_bins - n_heavy);
      if (smaller >= bin_size) return bin_size;
      bin_size = smaller;
    }
  }

  // Calls `cut` with the index of the last value in each bin but the last.
  template <class Cut>
  void ForEachCut(int64_t max_bins, const Cut& cut) const {
    if (size <= max_bins) {
      for (int64_t i = 0; i + 1 < size; ++i) cut(i);
      return;
    }
    const double bin_size = BinSize(max_bins);
    double total = 0, bin = 0, near_next_bin = 0;
    for (int64_t i = 0; i < size; ++i) {
      const double own = std::min<double>(counts[i], bin_size);
      total += own;
      const double centre = total - own / 2;
      if (centre < near_next_bin) continue;
      // NumPy's floor division, which is exact but slow.
      const double quotient = std::round((centre - std::fmod(centre, bin_size)) / bin_size);
      const double own_bin = std::min<double>(quotient, max_bins - 1);
      if (i > 0 && own_bin != bin) cut(i - 1);
      bin = own_bin;
      near_next_bin = (bin + 1) * bin_size * (1 - 1e-12);
    }
  }
};

float EdgeBetween(float below, float above) {
  below = std::clamp(below, -FLT_MAX, FLT_MAX), above = std::clamp(above, -FLT_MAX, FLT_MAX);
  const float middle = (double{below} + above) / 2;
  return middle < above ? middle : below;  // neighbours have no middle
}

// Returns the end of the edges that it wrote.
float* WriteEdges(const Tally& tally, int64_t max_bins, bool is_partial, float* edges) {
  float* end = edges;
  if (is_partial && tally.size == 1 && tally.values[0] == 0) {
    if (max_bins > 2) *end++ = -FLT_MIN;
    *end++ = FLT_MIN;
  }
  tally.ForEachCut(max_bins, [&](int64_t last) {
    const float edge = EdgeBetween(tally.values[last], tally.values[last + 1]);
    if (end == edges || edge != end[-1]) *end++ = edge;
  });
  return end;
}

}  // namespace

// Copies some rows of the columns into `sample`, which is (columns, rows).
SHARDFIT_EXPORT void shardfit_take_rows(const NumberColumn* columns, int64_t n_columns,
                                        const int64_t* rows, int64_t n_rows, float* sample) {
  constexpr int64_t kBlockRows = 64;  // these stay cached from column to column
  for (int64_t first = 0; first < n_rows; first += kBlockRows) {
    const int64_t end = std::min(first + kBlockRows, n_rows);
    for (int64_t at = 0; at < n_columns; ++at) {
      const NumberColumn column = columns[at];
      // While it copies, each column fetches a share of the next block.
      for (int64_t i = end + at; i < std::min(end + kBlockRows, n_rows); i += n_columns) {
        columns[0].Prefetch(rows[i]);
        columns[n_columns - 1].Prefetch(rows[i]);
      }
      WithValueType(column, [&](auto type) {
        for (int64_t i = first; i < end; ++i) {
          sample[at * n_rows + i] = column.At<decltype(type)>(rows[i]);
        }
      });
    }
  }
}

// Feature f has values[starts[f]] up to values[starts[f + 1]], which this reorders, and a zero in
// the rest of the `n_rows` rows. Writes the edges of one feature after another, and their counts.
SHARDFIT_EXPORT void shardfit_fit_edges(int64_t n_features, float* values, const int64_t* starts,
                                        int64_t n_rows, int64_t are_sorted, int64_t max_bins,
                                        int64_t is_partial, float* edges, int32_t* edge_counts) {
  auto is_number = [](float value) { return value == value; };
  Tally tally;
  for (int64_t feature = 0; feature < n_features; ++feature) {
    float *first = values + starts[feature], *end = values + starts[feature + 1];
    const int32_t n_zeros = n_rows - (end - first);
    if (are_sorted) {  // with any NaN last
      end = std::partition_point(first, end, is_number);
    } else {
      end = std::partition(first, end, is_number);
      std::sort(first, end);
    }
    RunVectorised([&] {
      tally.Count(first, end - first, n_zeros);
      edge_counts[feature] = WriteEdges(tally, max_bins, is_partial, edges) - edges;
    });
    edges += edge_counts[feature];
  }
}

}  // namespace shardfit
