// The training rows, as a search straight from them sees them.
#pragma once

#include "records.h"

namespace shardfit {

// `width` is that of sums, which have one more column than the gradients, to count rows.
struct Rows {
  const int32_t *gradients, *order;

  void Prefetch(int64_t width, int64_t row) const {
    __builtin_prefetch(gradients + row * (width - 1));
  }

  void AddTo(int64_t* sums, int64_t width, int64_t row) const {
    for (int64_t i = 0; i + 1 < width; ++i) sums[i] += gradients[row * (width - 1) + i];
    ++sums[width - 1];
  }

  // No split can gain if every row's gradients are in the same ratio to its one Hessian.
  bool AreAlike(const Query& node, int64_t width) const {
    const int32_t* first = gradients + order[node.start] * (width - 1);
    for (int64_t at = node.start + 1; at < node.start + node.size; ++at) {
      const int32_t* other = gradients + order[at] * (width - 1);
      for (int64_t i = 0; i + 2 < width; ++i) {
        if (int64_t{first[i]} * other[width - 2] != int64_t{other[i]} * first[width - 2]) {
          return false;
        }
      }
    }
    return true;
  }
};

}  // namespace shardfit
