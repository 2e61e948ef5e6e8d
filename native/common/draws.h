// Which features and thresholds a node may split on. This follows
// src/shardfit/trees/kernels/sampling.py.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace shardfit {

constexpr uint32_t Mix(uint32_t bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

inline uint32_t ChildKey(uint32_t parent_key, bool is_right) {
  return Mix(Mix(parent_key ^ 0x5BD1E995u) + is_right);
}

// Distinct features get distinct tickets. A node draws those with the lowest.
constexpr uint32_t Ticket(uint32_t key, uint32_t feature) {
  return Mix(key + feature * 0x9E3779B9u);
}

// About `count` of a node's rows, evenly spaced in the order of a feature; with a count of 0, all.
// The node tries the thresholds on both sides of each bin that holds one.
struct DrawnRows {
  constexpr DrawnRows(uint32_t key, uint32_t feature, int64_t n_rows, int64_t count)
      : stride(count > 0 && n_rows > count ? n_rows / count : 1),
        first(Mix(Ticket(key, feature) ^ uint32_t(n_rows)) % stride) {}

  // The first that has at least this many rows before it.
  constexpr int64_t From(int64_t place) const {
    return first + (place - first + stride - 1) / stride * stride;
  }

  int64_t stride, first;
};

// Tickets are uniform, so few besides the drawn fall below a limit that is known ahead.
inline uint32_t CutoffOfMany(uint32_t key, uint32_t n_drawn, uint32_t n_features) {
  constexpr uint32_t kChunk = 256;
  std::vector<uint32_t> low;
  for (uint64_t wanted = n_drawn + n_drawn / 4 + 16; low.size() < n_drawn; wanted *= 2) {
    const uint32_t limit = std::min<uint64_t>(wanted, n_features) * UINT32_MAX / n_features;
    low.clear();
    for (uint32_t first = 0; first < n_features; first += kChunk) {
      uint8_t is_low[kChunk];
      for (uint32_t at = 0; at < kChunk; ++at) is_low[at] = Ticket(key, first + at) <= limit;
      const uint8_t* const end = is_low + std::min(kChunk, n_features - first);
      for (auto* at = is_low; (at = static_cast<uint8_t*>(std::memchr(at, 1, end - at))); ++at) {
        low.push_back(Ticket(key, first + (at - is_low)));
      }
    }
  }
  uint32_t found = 0;  // a bit at a time, as counting has no branch to mispredict
  for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
    uint32_t n_lower = 0;
    for (const uint32_t ticket : low) n_lower += ticket < (found | bit);
    found |= n_lower < n_drawn ? bit : 0;
  }
  return found;
}

// The highest ticket that a node draws.
inline uint32_t Cutoff(uint32_t key, uint32_t n_drawn, uint32_t n_features) {
  constexpr uint32_t kFewFeatures = 64;
  if (n_features > kFewFeatures) return CutoffOfMany(key, n_drawn, n_features);
  uint32_t few[kFewFeatures];
  for (uint32_t at = 0; at < n_features; ++at) few[at] = Ticket(key, at);
  uint32_t found = 0;
  for (uint32_t at = 0; at < n_features; ++at) {  // counting has no branch to mispredict
    uint32_t no_higher = 0;
    for (uint32_t other = 0; other < n_features; ++other) no_higher += few[other] <= few[at];
    found = no_higher == n_drawn ? few[at] : found;
  }
  return found;
}

}  // namespace shardfit
