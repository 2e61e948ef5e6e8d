// Sums scattered rows of 8-bit bins a few features at a time, so that their cells stay in the level
// 1 cache. For that, it first copies a block of the rows together.
#pragma once

#include "cell.h"

namespace shardfit {

// Some neighbouring features of every row. There are at least eight.
struct Strip {
  const uint8_t* bins;
  int64_t line_size, n_features;
  const Pair* gradients;

  void Prefetch(int64_t row) const {
    __builtin_prefetch(bins + row * line_size);
    __builtin_prefetch(bins + row * line_size + n_features - 1);
    __builtin_prefetch(gradients + row);
  }
};

class Stage {
 public:
  static constexpr int kMostFeatures = 64;

  void Add(Strip strip, const int32_t* rows, int64_t n_rows, Cell* cells) {
    const int64_t n_groups = (strip.n_features + kGroup - 1) / kGroup;
    const int32_t *const end = rows + n_rows, *fetched = rows;
    for (const int32_t* next; rows < end; rows = next) {
      next = rows + std::min(kRows, end - rows);
      const int64_t count = Copy(strip, {rows, next}, fetched);
      // While it sums, each group fetches a share of the next block.
      const int64_t n_next = std::min(kRows, end - next);
      const int64_t share = std::min((n_next + n_groups - 1) / n_groups, kRows / kRowsAtOnce);
      fetched = next;
      for (int64_t first = 0; first < strip.n_features; first += kGroup) {
        const Rows ahead{fetched, fetched + std::min(share, next + n_next - fetched)};
        Sum(strip, first, count, ahead, cells + first * kSpacing);
        fetched = ahead.stop;
      }
    }
  }

 private:
  static constexpr int kGroup = 6;  // features, whose cells take 24 KB
  static constexpr int64_t kRows = 1024, kRowsAtOnce = 4, kPrefetchRows = 16;
  static constexpr int64_t kWordBins = sizeof(uint64_t);

  struct Rows {
    const int32_t *first, *stop;
  };

  // A group's word starts at its first bin. The groups whose words would pass the row's end share
  // one that ends there, which this gives the number of.
  static int64_t LastWord(Strip strip) {
    return (strip.n_features - kWordBins + kGroup - 1) / kGroup;
  }

  // Gives how many rows there are to sum, with any that pad the end.
  int64_t Copy(Strip strip, Rows rows, const int32_t* fetched) {
    const int64_t last = LastWord(strip);
    int64_t count = 0;
    for (const int32_t* row = rows.first; row < rows.stop; ++row, ++count) {
      while (fetched < rows.stop && fetched - row < kPrefetchRows) strip.Prefetch(*fetched++);
      // Rows that were fetched during the last block have sunk to the level 2 cache.
      if (fetched - row > kPrefetchRows) strip.Prefetch(row[kPrefetchRows / 2]);
      const uint8_t* bins = strip.bins + *row * strip.line_size;
      for (int64_t word = 0; word < last; ++word) {
        std::memcpy(&words_[word][count], bins + word * kGroup, kWordBins);
      }
      std::memcpy(&words_[last][count], bins + strip.n_features - kWordBins, kWordBins);
      addends_[count] = ToCell(strip.gradients[*row]);
    }
    for (; count % kRowsAtOnce; ++count) addends_[count] = Cell{};
    return count;
  }

  // Of the group of features from `first`.
  template <int kFeatures = kGroup>
  void Sum(Strip strip, int64_t first, int64_t n_rows, Rows ahead, Cell* cells) {
    if constexpr (kFeatures > 1) {
      if (strip.n_features - first < kFeatures) {
        return Sum<kFeatures - 1>(strip, first, n_rows, ahead, cells);
      }
    }
    const uint64_t* const words = words_[std::min(first / kGroup, LastWord(strip))];
    const int shift = 8 * std::max<int64_t>(first - (strip.n_features - kWordBins), 0);
    for (int64_t row = 0; row < n_rows; row += kRowsAtOnce) {
      if (ahead.first < ahead.stop) strip.Prefetch(*ahead.first++);
      uint64_t own[kRowsAtOnce];  // loaded first, since a load may wait for an earlier store
      for (int nth = 0; nth < kRowsAtOnce; ++nth) own[nth] = words[row + nth] >> shift;
#pragma GCC unroll 4
      for (int nth = 0; nth < kRowsAtOnce; ++nth) {
        const Cell addend = addends_[row + nth];
#pragma GCC unroll 6
        for (int at = 0; at < kFeatures; ++at) {
          AddToCell(cells + at * kSpacing, own[nth], at, addend);
        }
      }
    }
  }

  Cell addends_[kRows];
  // Each is a cache line longer, or a row's words would compete for one cache set.
  uint64_t words_[(kMostFeatures + kGroup - 1) / kGroup][kRows + 8];
};

}  // namespace shardfit
