// Which features a node may split on. This follows src/shardfit/trees/sampling.py.
#pragma once

#include <cstdint>

namespace shardfit {

// Distinct features get distinct tickets. A node draws those with the lowest.
inline uint32_t Ticket(uint32_t key, uint32_t feature) {
  uint32_t bits = key + feature * 0x9E3779B9u;
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

}  // namespace shardfit
