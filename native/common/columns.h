// Columns of raw numbers, where they lie. src/shardfit/fields/number_columns.py fills these in.
#pragma once

#include <cstdint>
#include <cstring>

namespace shardfit {

struct NumberColumn {
  const char* values;
  int64_t stride, value_bytes;

  // NumPy does not promise alignment.
  template <class Value>
  float At(int64_t row) const {
    Value value;
    std::memcpy(&value, values + row * stride, sizeof(value));
    return value;
  }

  void Prefetch(int64_t row) const { __builtin_prefetch(values + row * stride); }
};

// Calls `use` with a number of the column's type.
template <class Use>
void WithValueType(const NumberColumn& column, const Use& use) {
  column.value_bytes == sizeof(float) ? use(float{}) : use(double{});
}

// Calls `use` with a pointer to bins that are 8 or 16 bits wide.
template <class Use>
void WithBinsAt(void* bins, int64_t bin_bytes, const Use& use) {
  bin_bytes == 1 ? use(static_cast<uint8_t*>(bins)) : use(static_cast<uint16_t*>(bins));
}

}  // namespace shardfit
