// Sums gradients, Hessians and rows by bin, for a batch of nodes.
#include <cstring>
#include <mutex>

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

// `bins` points at the tile's first feature, and `cells` at each of its features' first cell.
template <class Bin>
void AddRows(const Bin* bins, int64_t stride, int n_features, const int64_t* gradients,
             const int32_t* rows, int n_rows, Cell* const* cells) {
  for (int i = 0; i < n_rows; ++i) {
    const int64_t ahead = rows[std::min(i + kPrefetchRows, n_rows - 1)];
    __builtin_prefetch(bins + ahead * stride);
    __builtin_prefetch(bins + ahead * stride + n_features - 1);
    __builtin_prefetch(gradients + ahead);

    const Bin* row = bins + rows[i] * stride;
    const Cell cell = ToCell(gradients[rows[i]]);
#pragma GCC unroll 4
    for (int feature = 0; feature < n_features; ++feature) cells[feature][row[feature]] += cell;
  }
}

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

    thread_local std::vector<Cell> buffer;
    std::vector<Cell>& cells = buffer;
    cells.assign(first_bin[end] - first_bin[begin], Cell{});
    Cell* feature_cells[kMaxTileFeatures];
    for (int64_t feature = begin; feature < end; ++feature) {
      feature_cells[feature - begin] = &cells[first_bin[feature] - first_bin[begin]];
    }
    WithBins(bins, [&](auto* typed) {
      AddRows(typed + begin, n_features, end - begin, gradients.typed_data(),
              rows.typed_data() + block.start, block.size, feature_cells);
    });

    Sums* sums = View<Sums>(*histograms) + block.node * n_bins + first_bin[begin];
    std::lock_guard<std::mutex> lock(locks[block.node * n_tiles + tile]);
    for (size_t bin = 0; bin < cells.size(); ++bin) sums[bin] = sums[bin] + ToSums(cells[bin]);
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
