// A matrix of bins, dense or sparse. Its lines are rows or columns, as the kernel's contract says.
#pragma once

#include "kernel.h"

namespace shardfit {

template <class Bin>
struct Dense {
  const Bin* bins;
  int64_t n_lines, line_size;

  uint32_t At(int64_t line, int32_t index) const { return bins[line * line_size + index]; }

  template <class Use>
  void ForEachStored(int64_t line, int32_t begin, int32_t end, const Use& use) const {
    for (int32_t index = begin; index < end; ++index) use(index, At(line, index));
  }
};

// `At` and `ForEachStored` need rising indices, which only rows have.
template <class Bin>
struct Sparse {
  const Bin* bins;
  const int32_t* indices;
  const int64_t* starts;
  const int32_t* zero_bins;
  int64_t n_lines;

  uint32_t At(int64_t row, int32_t feature) const {
    const int64_t at = FirstFrom(row, feature);
    return at < starts[row + 1] && indices[at] == feature ? bins[at] : zero_bins[feature];
  }

  template <class Use>
  void ForEachStored(int64_t row, int32_t begin, int32_t end, const Use& use) const {
    for (int64_t at = FirstFrom(row, begin); at < starts[row + 1] && indices[at] < end; ++at) {
      use(indices[at], bins[at]);
    }
  }

 private:
  // A binary search without branches.
  int64_t FirstFrom(int64_t row, int32_t feature) const {
    int64_t at = starts[row], size = starts[row + 1] - at;
    if (size == 0) return at;
    for (; size > 1; size -= size / 2) at += indices[at + size / 2] < feature ? size / 2 : 0;
    return at + (indices[at] < feature);
  }
};

template <class>
constexpr bool kIsSparse = false;
template <class Bin>
constexpr bool kIsSparse<Sparse<Bin>> = true;

// A kernel takes its matrix last: as one buffer if it is dense, and as four if it is sparse.
using Matrix = ffi::RemainingArgs;

template <class Use>
void WithMatrix(const Matrix& matrix, const Use& use) {
  auto part = [&](size_t index) { return matrix.get<ffi::AnyBuffer>(index).value(); };
  WithBins(part(0), [&](auto* bins) {
    using Bin = std::decay_t<decltype(*bins)>;
    if (matrix.size() == 1) {
      use(Dense<Bin>{bins, part(0).dimensions()[0], part(0).dimensions()[1]});
    } else {
      use(Sparse<Bin>{bins, View<int32_t>(part(1)), View<int64_t>(part(2)),
                      View<int32_t>(part(3)), part(2).dimensions()[0] - 1});
    }
  });
}

}  // namespace shardfit
