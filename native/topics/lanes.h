// Eight values at a time. The lanes are fixed, so every processor rounds in the same order.
#pragma once

#include <cstdint>
#include <cstring>

namespace shardfit {

constexpr int kLanes = 8;

using Floats = float __attribute__((vector_size(32), aligned(4), may_alias));
using Ints = int32_t __attribute__((vector_size(32), aligned(4), may_alias));
using Shorts = int16_t __attribute__((vector_size(16), aligned(2), may_alias));

#if defined(__clang__)
#define SHARDFIT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHARDFIT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Ints{__VA_ARGS__})
#endif

inline Floats Gather(const float* values, const int16_t* at) {
  return Floats{values[at[0]], values[at[1]], values[at[2]], values[at[3]],
                values[at[4]], values[at[5]], values[at[6]], values[at[7]]};
}

inline Ints Widened(Shorts lanes) {
  return Ints{lanes[0], lanes[1], lanes[2], lanes[3], lanes[4], lanes[5], lanes[6], lanes[7]};
}

// Each lane's sum with those before it.
inline Floats RunningSums(Floats lanes) {
  lanes += SHARDFIT_SHUFFLE(lanes, Floats{}, 8, 0, 1, 2, 8, 4, 5, 6);
  lanes += SHARDFIT_SHUFFLE(lanes, Floats{}, 8, 8, 0, 1, 8, 8, 4, 5);
  return lanes + SHARDFIT_SHUFFLE(lanes, Floats{}, 8, 8, 8, 8, 3, 3, 3, 3);
}

// Of the lanes of a comparison.
inline int CountTrue(Ints lanes) {
  lanes += SHARDFIT_SHUFFLE(lanes, lanes, 4, 5, 6, 7, 0, 1, 2, 3);
  lanes += SHARDFIT_SHUFFLE(lanes, lanes, 2, 3, 0, 1, 6, 7, 4, 5);
  return -(lanes[0] + lanes[1]);
}

// For lanes that are not negative, and whose sum fits in one.
inline int SumOfLanes(Shorts lanes) {
  uint64_t halves[2];
  std::memcpy(halves, &lanes, sizeof halves);
  return (halves[0] + halves[1]) * 0x0001000100010001u >> 48;
}

}  // namespace shardfit
