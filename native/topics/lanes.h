// Eight values at a time. The lanes are fixed, so every processor rounds in the same order.
#pragma once

#include <cstdint>
#include <cstring>

namespace shardfit {

constexpr int kLanes = 8;

using Floats = float __attribute__((vector_size(32), aligned(4), may_alias));
using Ints = int32_t __attribute__((vector_size(32), aligned(4), may_alias));
using Shorts = int16_t __attribute__((vector_size(16), aligned(2), may_alias));

inline Floats Gather(const float* values, const int16_t* at) {
  return Floats{values[at[0]], values[at[1]], values[at[2]], values[at[3]],
                values[at[4]], values[at[5]], values[at[6]], values[at[7]]};
}

// For lanes that are not negative, and whose sum fits in one.
inline int SumOfLanes(Shorts lanes) {
  uint64_t halves[2];
  std::memcpy(halves, &lanes, sizeof halves);
  return (halves[0] + halves[1]) * 0x0001000100010001u >> 48;
}

}  // namespace shardfit
