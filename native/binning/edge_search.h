// Counts the edges below a value: by halving, or with AVX2 by comparing sixteen at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "../common/instructions.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace shardfit {

constexpr int kFan = 16;

// A binary search without branches, for several values side by side.
template <int kLanes>
void CountByHalving(const float* edges, int64_t n_edges, const float* values, int32_t* counts) {
  int64_t below[kLanes] = {};
  for (int64_t size = n_edges; size > 1; size -= size / 2) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t middle = below[lane] + size / 2;
      below[lane] = edges[middle] < values[lane] ? middle : below[lane];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    counts[lane] = below[lane] + (n_edges > 0 && edges[below[lane]] < values[lane]);
  }
}

// Up to 255 edges in sixteen groups, and the levels of a binary search among the groups.
struct alignas(64) EdgeTree {
  static constexpr int64_t kMostEdges = kFan * kFan - 1;
  float edges[kFan * kFan], levels[4][8];

  void Fill(const float* given, int64_t n_edges) {
    std::fill(std::copy_n(given, n_edges, edges), edges + kFan * kFan, INFINITY);
    for (int level = 0; level < 4; ++level) {
      for (int node = 0; node < 8; ++node) {
        levels[level][node] = edges[(((2 * node + 1) << (7 - level)) - 1) % (kFan * kFan)];
      }
    }
  }
};

struct NoVectors {};

#if defined(__x86_64__)

struct Avx2Search {
  // Among the first `size` of sixteen edges, all of which must be readable.
  SHARDFIT_AVX2 static int CountBelow(const float* edges, int size, float value) {
    const __m256 values = _mm256_set1_ps(value);
    const int low = _mm256_movemask_ps(_mm256_castsi256_ps(AreBelow(edges, values)));
    const int high = _mm256_movemask_ps(_mm256_castsi256_ps(AreBelow(edges + 8, values)));
    return __builtin_popcount((low | high << 8) & ((1 << size) - 1));
  }

  // For `count` values, rounded up to a multiple of eight.
  SHARDFIT_AVX2 static void CountBelow(const EdgeTree& tree, const float* values, int64_t count,
                                       int32_t* below) {
    for (int64_t at = 0; at < count; at += 8) {
      const __m256 eight = _mm256_loadu_ps(values + at);
      __m256i node = _mm256_setzero_si256();
      for (const float* level : tree.levels) {
        const __m256 edge = _mm256_permutevar8x32_ps(_mm256_loadu_ps(level), node);
        const __m256i is_below = _mm256_castps_si256(_mm256_cmp_ps(edge, eight, _CMP_LT_OQ));
        node = _mm256_sub_epi32(_mm256_add_epi32(node, node), is_below);
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(below + at), _mm256_slli_epi32(node, 4));
    }
    for (int64_t at = 0; at < count; at += 4) {
      __m128i* four = reinterpret_cast<__m128i*>(below + at);
      const __m128i within = MinusCountsInGroups(tree.edges, below + at, values + at);
      _mm_storeu_si128(four, _mm_sub_epi32(_mm_loadu_si128(four), within));
    }
  }

 private:
  // -1 for each of eight edges that is below its value, and 0 for the others.
  SHARDFIT_AVX2 static __m256i AreBelow(const float* edges, __m256 values) {
    return _mm256_castps_si256(_mm256_cmp_ps(values, _mm256_loadu_ps(edges), _CMP_GT_OQ));
  }

  // For four values, sums `AreBelow` over the sixteen edges from each one's start.
  SHARDFIT_AVX2 static __m128i MinusCountsInGroups(const float* edges, const int32_t* starts,
                                                   const float* values) {
    __m256i found[4];
    for (int i = 0; i < 4; ++i) {
      const __m256 value = _mm256_set1_ps(values[i]);
      const float* group = edges + starts[i];
      found[i] = _mm256_add_epi32(AreBelow(group, value), AreBelow(group + 8, value));
    }
    // Each half then has four bytes for each value, which are added in pairs, twice.
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(found[0], found[1]),
                                             _mm256_packs_epi32(found[2], found[3]));
    const __m128i both =
        _mm_add_epi8(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
    return _mm_madd_epi16(_mm_maddubs_epi16(_mm_set1_epi8(1), both), _mm_set1_epi16(1));
  }
};

#endif

// Calls `loop` with an `Avx2Search`, or else with `NoVectors`.
template <class Loop>
void WithSearch(const Loop& loop) {
#if defined(__x86_64__)
  if (UseAvx2()) return RunWithAvx2([&] { loop(Avx2Search{}); });
#endif
  loop(NoVectors{});
}

template <class Search>
constexpr bool kHasVectors = !std::is_same_v<Search, NoVectors>;

}  // namespace shardfit
