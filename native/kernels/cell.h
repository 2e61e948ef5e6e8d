// A bin's sums while a block of rows is added to them.
#pragma once

#include <cstring>

#include "../common/kernel.h"

namespace shardfit {

// One 128-bit add updates all three sums: the gradient has the first lane, and the Hessian
// shares the second with the row count. A block is short enough that neither can overflow.
using Cell = int64_t __attribute__((vector_size(16)));
constexpr int kCountBits = 16;
constexpr int64_t kMaxBlockRows = (1 << kCountBits) - 1;
static_assert(kGradientBits + 2 * kCountBits < 63);

// From one feature's cells to the next one's, with 8-bit bins. It is a cache line more than 256
// cells, or every feature's first bins would compete for the same cache sets.
constexpr int32_t kSpacing = 260;

inline Cell ToCell(Pair row) {
  return Cell{row.gradient, (int64_t{row.hessian} << kCountBits) + 1};
}

// `offset` is in bytes.
inline void AddAt(Cell* cells, size_t offset, Cell addend) {
  char* const start = reinterpret_cast<char*>(cells);
  const Cell sum = *reinterpret_cast<Cell*>(start + offset) + addend;
#if defined(__x86_64__)
  asm("" : "+r"(offset) : "x"(sum));  // or the compiler spends an instruction on the address
#endif
  *reinterpret_cast<Cell*>(start + offset) = sum;
}

// Adds to the cell of the nth bin in a word. One rotation and a mask give its offset.
template <class Bin = uint8_t>
void AddToCell(Cell* cells, uint64_t bins, int nth, Cell addend) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(Cell) == 1 << 4);
  const unsigned turn = (nth * 8 * sizeof(Bin) - 4) % 64;
  size_t offset = bins >> turn | bins << (64 - turn);
  asm("" : "+r"(offset));  // or the compiler spends more instructions on each
  AddAt(cells, offset & size_t{Bin(~0)} << 4, addend);
}

}  // namespace shardfit
