// Turns bins by row into bins by column. src/shardfit/trees/kernels/matrices.py calls these directly.
#include <algorithm>
#include <numeric>
#include <vector>

#include "../common/columns.h"
#include "../common/instructions.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace shardfit {
namespace {

template <class Bin>
constexpr int64_t kTile = 16 / sizeof(Bin);

template <class Bin>
void TransposePlainly(const Bin* from, int64_t width, Bin* to, int64_t height, int64_t n_rows,
                      int64_t n_columns) {
  for (int64_t column = 0; column < n_columns; ++column) {
    for (int64_t at = 0; at < n_rows; ++at) to[column * height + at] = from[at * width + column];
  }
}

// Interleaving a square's upper lines with its lower ones, log2(side) times, transposes it.
template <class Bin>
void TransposeTile(const Bin* from, int64_t width, Bin* to, int64_t height) {
  constexpr int kSide = kTile<Bin>;
#if defined(__SSE2__)
  __m128i lines[kSide], mixed[kSide];
  for (int i = 0; i < kSide; ++i) {
    lines[i] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i * width));
  }
#pragma GCC unroll 4
  for (int done = 1; done < kSide; done *= 2) {
    for (int i = 0; i < kSide / 2; ++i) {
      const __m128i a = lines[i], b = lines[i + kSide / 2];
      mixed[2 * i] = sizeof(Bin) == 1 ? _mm_unpacklo_epi8(a, b) : _mm_unpacklo_epi16(a, b);
      mixed[2 * i + 1] = sizeof(Bin) == 1 ? _mm_unpackhi_epi8(a, b) : _mm_unpackhi_epi16(a, b);
    }
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i * height), lines[i]);
  }
#else
  TransposePlainly(from, width, to, height, kSide, kSide);
#endif
}

// Columns often lie a multiple of 4 KB apart, and would push each other out of the cache if they
// were written a tile at a time. So tiles go to a buffer, and from there in long runs.
template <class Bin>
void TransposeRows(const Bin* from, int64_t width, Bin* to, int64_t height, int64_t n_rows) {
  constexpr int64_t kSide = kTile<Bin>, kBlockRows = 256;
  int64_t row = 0;
  for (; width >= kSide && row + kBlockRows <= n_rows; row += kBlockRows) {
    for (int64_t next = 0; next < width; next += kSide) {
      const int64_t column = std::min(next, width - kSide);  // the last tile may overlap
      Bin buffer[kSide][kBlockRows];
      for (int64_t i = 0; i < kBlockRows; i += kSide) {
        TransposeTile(from + (row + i) * width + column, width, &buffer[0][i], kBlockRows);
      }
      for (int64_t i = next - column; i < kSide; ++i) {
        std::copy_n(buffer[i], kBlockRows, to + (column + i) * height + row);
      }
    }
  }
  for (; row < n_rows; row += kBlockRows) {
    const int64_t count = std::min(kBlockRows, n_rows - row);
    TransposePlainly(from + row * width, width, to + row, height, count, width);
  }
}

}  // namespace

// Copies rows `start` up to `stop` of a (height, width) matrix into a (width, height) one.
SHARDFIT_EXPORT void shardfit_transpose(void* by_row, int64_t height, int64_t width,
                                        int64_t bin_bytes, int64_t start, int64_t stop,
                                        void* by_column) {
  RunVectorised([=] {
    WithBinsAt(by_row, bin_bytes, [=](auto* from) {
      auto* to = static_cast<decltype(from)>(by_column);
      TransposeRows(from + start * width, width, to + start, height, stop - start);
    });
  });
}

// Sparse cells are sorted by their key, which is their place in a histogram. That takes two stable
// counting sorts, each with few enough places to write to that they stay cached: into buckets by
// the key's bits above `shift`, and then within each bucket.

// Adds the cells from `first` up to `end` to their buckets' counts.
SHARDFIT_EXPORT void shardfit_count_buckets(void* bins, int64_t bin_bytes, const int32_t* features,
                                            const int32_t* offsets, int64_t shift, int64_t first,
                                            int64_t end, uint32_t* keys, int64_t* counts) {
  WithBinsAt(bins, bin_bytes, [=](auto* bin) {
    for (int64_t cell = first; cell < end; ++cell) keys[cell] = offsets[features[cell]] + bin[cell];
  });
  for (int64_t cell = first; cell < end; ++cell) ++counts[keys[cell] >> shift];
}

// Writes the key and the row of each cell of some rows at its bucket's next place.
SHARDFIT_EXPORT void shardfit_fill_buckets(const uint32_t* keys, const int64_t* row_starts,
                                           int64_t shift, int64_t start, int64_t stop,
                                           int64_t* places, uint32_t* bucket_keys, int32_t* rows) {
  for (int64_t row = start; row < stop; ++row) {
    for (int64_t cell = row_starts[row], end = row_starts[row + 1]; cell < end; ++cell) {
      const uint32_t key = keys[cell];
      const int64_t place = places[key >> shift]++;
      bucket_keys[place] = key;
      rows[place] = row;
    }
  }
}

// Sorts one bucket, whose cells are `first` up to `end`. Writes their bins, and the start of each
// column whose offset is in the bucket.
SHARDFIT_EXPORT void shardfit_sort_bucket(int64_t bucket, int64_t shift, int64_t first, int64_t end,
                                          const uint32_t* keys, const int32_t* offsets,
                                          int64_t n_features, int32_t* rows, void* bins,
                                          int64_t bin_bytes, int64_t* column_starts) {
  const int64_t lowest = bucket << shift, n_keys = int64_t{1} << shift;
  std::vector<int64_t> places(n_keys + 1);
  places[0] = first;
  for (int64_t cell = first; cell < end; ++cell) ++places[keys[cell] - lowest + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());

  const int32_t* offset = std::upper_bound(offsets, offsets + n_features + 1, lowest) - 1;
  WithBinsAt(bins, bin_bytes, [&](auto* bin) {
    for (int64_t key = 0; key < n_keys; ++key) {
      if (offset < offsets + n_features && offset[1] == lowest + key) ++offset;
      if (*offset == lowest + key) column_starts[offset - offsets] = places[key];
      std::fill(bin + places[key], bin + places[key + 1], lowest + key - *offset);
    }
  });
  const std::vector<int32_t> unsorted(rows + first, rows + end);
  for (int64_t cell = first; cell < end; ++cell) {
    rows[places[keys[cell] - lowest]++] = unsorted[cell - first];
  }
}

}  // namespace shardfit
