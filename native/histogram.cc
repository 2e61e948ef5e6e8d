// Sums gradients, Hessians and rows by bin, for a batch of nodes.
#include <cstring>
#include <mutex>
#include <utility>

#include "kernel.h"

namespace shardfit {
namespace {

// One 128-bit add updates all three sums: the gradient has the first lane, and the Hessian
// shares the second with the row count. A block is short enough that neither can overflow.
using Cell = int64_t __attribute__((vector_size(16)));
constexpr int kCountBits = 16;
constexpr int64_t kMaxBlockRows = (1 << kCountBits) - 1;
static_assert(kGradientBits + 2 * kCountBits < 63);

constexpr int64_t kMinBlockRows = 4096;    // a shorter block spends its time on the flush
constexpr int64_t kMaxTileFeatures = 64;   // a tile's cells stay in the level 2 cache
constexpr int kPrefetchRows = 16;

Cell ToCell(int64_t packed) {
  return Cell{packed >> 32, ((packed & 0xffffffff) << kCountBits) + 1};
}

Sums ToSums(Cell cell) { return {cell[0], cell[1] >> kCountBits, cell[1] & kMaxBlockRows}; }

// A block's sums for a run of features. Its cells are all zero between uses.
template <class Bin>
class Tile {
 public:
  Tile(const int32_t* first_bin, int64_t n_features)
      : first_bin_(first_bin), n_features_(n_features) {
    thread_local std::vector<Cell> buffer;
    buffer.resize(std::max<size_t>(buffer.size(), FirstCell(n_features)));
    cells_ = buffer.data();
  }

  // `bins` points at the tile's first feature.
  void AddRows(const Bin* bins, int64_t stride, const int64_t* gradients, const int32_t* rows,
               int n_rows) const {
    const Tile tile = *this;  // a copy, which the compiler knows that no store can change
    for (int i = 0; i < n_rows; ++i) {
      const int64_t ahead = rows[std::min(i + kPrefetchRows, n_rows - 1)];
      __builtin_prefetch(bins + ahead * stride);
      __builtin_prefetch(bins + ahead * stride + tile.n_features_ - 1);
      __builtin_prefetch(gradients + ahead);

      const Bin* row = bins + rows[i] * stride;
      const Cell cell = ToCell(gradients[rows[i]]);
      int64_t feature = 0;
      for (; feature + 4 <= tile.n_features_; feature += 4) tile.Add<4>(row, feature, cell);
      for (; feature < tile.n_features_; ++feature) tile.Add<1>(row, feature, cell);
    }
  }

  void FlushInto(Sums* histogram) const {
    for (int64_t feature = 0; feature < n_features_; ++feature) {
      Cell* cells = cells_ + FirstCell(feature);
      Sums* sums = histogram + first_bin_[feature];
      const int64_t n_bins = std::min<int64_t>(first_bin_[feature + 1] - first_bin_[feature],
                                               FirstCell(feature + 1) - FirstCell(feature));
      for (int64_t bin = 0; bin < n_bins; ++bin) {
        sums[bin] = sums[bin] + ToSums(std::exchange(cells[bin], Cell{}));
      }
    }
  }

 private:
  // With 8-bit bins a fixed spacing saves a load for each cell. It is a cache line more than
  // 256 cells, or every feature's first bins would compete for the same cache sets.
  int64_t FirstCell(int64_t feature) const {
    return sizeof(Bin) == 1 ? feature * 260 : first_bin_[feature] - first_bin_[0];
  }

  // All loads come before all stores, so that none waits on another.
  template <int kFeatures>
  void Add(const Bin* row, int64_t feature, Cell cell) const {
    Cell *places[kFeatures], sums[kFeatures];
    for (int i = 0; i < kFeatures; ++i) {
      places[i] = cells_ + FirstCell(feature + i) + row[feature + i];
      sums[i] = *places[i] + cell;
    }
    for (int i = 0; i < kFeatures; ++i) *places[i] = sums[i];
  }

  const int32_t* first_bin_;
  int64_t n_features_;
  Cell* cells_;
};

ffi::Error Histogram(ffi::ThreadPool pool, int64_t threads, ffi::AnyBuffer bins, Int32s offsets,
                     Int64s gradients, Int32s rows, Int32s segments,
                     ffi::Result<Int64s> histograms) {
  const int64_t n_features = bins.dimensions()[1];
  const int64_t n_nodes = histograms->dimensions()[0], n_bins = histograms->dimensions()[1];
  const int32_t* first_bin = offsets.typed_data();
  const int64_t n_rows = TotalRows(View<Segment>(segments), n_nodes);
  threads = ThreadsFor(n_rows * n_features, threads);

  const int64_t n_tiles = (n_features + kMaxTileFeatures - 1) / kMaxTileFeatures;
  const int64_t block_rows =
      std::clamp(n_rows * n_tiles / (8 * threads), kMinBlockRows, kMaxBlockRows);
  const std::vector<Block> blocks = CutIntoBlocks(View<Segment>(segments), n_nodes, block_rows);
  std::vector<std::mutex> locks(n_nodes * n_tiles);
  std::memset(histograms->untyped_data(), 0, histograms->size_bytes());

  ParallelFor(pool, threads, blocks.size() * n_tiles, [&](int64_t task) {
    const Block block = blocks[task / n_tiles];
    const int64_t tile = task % n_tiles;
    const int64_t begin = n_features * tile / n_tiles, end = n_features * (tile + 1) / n_tiles;
    WithBins(bins, [&](auto* typed) {
      const Tile<std::decay_t<decltype(*typed)>> sums(first_bin + begin, end - begin);
      sums.AddRows(typed + begin, n_features, gradients.typed_data(),
                   rows.typed_data() + block.start, block.size);
      std::lock_guard<std::mutex> lock(locks[block.node * n_tiles + tile]);
      sums.FlushInto(View<Sums>(*histograms) + block.node * n_bins);
    });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_histogram, Histogram,
                BindKernel()
                    .Arg<ffi::AnyBuffer>()
                    .Arg<Int32s>()
                    .Arg<Int64s>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Ret<Int64s>());

}  // namespace shardfit
