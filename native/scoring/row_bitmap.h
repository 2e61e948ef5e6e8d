// A set of a block's 256 rows, in one vector. Row 32 * i + j is bit i of byte j, because in that
// order both making a set and reading sets back as numbers work on whole vectors of bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace shardfit {

constexpr int kBitmapBytes = 32, kBitmapRows = 8 * kBitmapBytes;

struct alignas(kBitmapBytes) RowBitmap {
  typedef uint64_t Bits __attribute__((vector_size(kBitmapBytes), may_alias));
  Bits bits;

  // Takes the rows whose `bin - first` exceeds `range`, wrapping round as a `Step` does.
  template <class Bin>
  void Select(const Bin* bins, Bin first, Bin range) {
    // AVX2 compares only signed numbers, so both sides are shifted by half their range.
    using Signed = std::make_signed_t<Bin>;
    constexpr Bin kHalf = 1 << (8 * sizeof(Bin) - 1);
    const Bin shift = first + kHalf;
    const Signed limit = range - kHalf;
    alignas(Bits) uint8_t bytes[kBitmapBytes];
    for (int byte = 0; byte < kBitmapBytes; ++byte) {
      Bin found = 0;
#pragma GCC unroll 8
      for (int bit = 0; bit < 8; ++bit) {
        found |= Signed(bins[kBitmapBytes * bit + byte] - shift) > limit ? 1 << bit : 0;
      }
      bytes[byte] = found;
    }
    bits = *reinterpret_cast<const Bits*>(bytes);  // `memcpy` would move it in halves, and stall
  }
};

// Takes eight sets, of the rows whose byte has bit 0, 1, ... 7, and writes each row's byte.
inline void ReadBytes(const RowBitmap* planes, uint8_t* bytes) {
  RowBitmap::Bits lines[8];
  for (int i = 0; i < 8; ++i) lines[i] = planes[i].bits;
  // Transposes 8 x 8 bits in each byte's place, by swapping ever smaller squares.
  constexpr uint64_t kLow[] = {0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F};
#pragma GCC unroll 3
  for (int stage = 0; stage < 3; ++stage) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const int side = 1 << stage;
      if (i & side) continue;
      const RowBitmap::Bits differing = (lines[i] >> side ^ lines[i + side]) & kLow[stage];
      lines[i + side] ^= differing;
      lines[i] ^= differing << side;
    }
  }
  for (int i = 0; i < 8; ++i) std::memcpy(bytes + kBitmapBytes * i, &lines[i], kBitmapBytes);
}

// Takes `8 * n_groups` disjoint sets, and numbers them from 0. Writes the rows whose set's number
// has bit 0, 1 and 2 into `planes`, and the union of each group of eight into `groups`.
template <class SetAt>
void JoinEights(const SetAt& set_at, int64_t n_groups, RowBitmap* planes, RowBitmap* groups) {
  RowBitmap::Bits ones = {}, twos = {}, fours = {};
  for (int64_t group = 0; group < n_groups; ++group) {
    RowBitmap::Bits pairs[4];
#pragma GCC unroll 4
    for (int pair = 0; pair < 4; ++pair) {
      const RowBitmap::Bits odd = set_at(8 * group + 2 * pair + 1).bits;
      pairs[pair] = set_at(8 * group + 2 * pair).bits | odd;
      ones |= odd;
    }
    twos |= pairs[1] | pairs[3];
    fours |= pairs[2] | pairs[3];
    groups[group].bits = pairs[0] | pairs[1] | pairs[2] | pairs[3];
  }
  planes[0].bits = ones, planes[1].bits = twos, planes[2].bits = fours;
}

}  // namespace shardfit
