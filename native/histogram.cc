// Sums gradients, Hessians and rows by bin, for a batch of nodes.
#include <cstring>
#include <mutex>
#include <utility>

#include "matrix.h"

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

struct Pair {
  int32_t gradient, hessian;
};

Cell ToCell(Pair row) { return Cell{row.gradient, (int64_t{row.hessian} << kCountBits) + 1}; }

void AddCell(Cell cell, int64_t* sums) {
  sums[0] += cell[0];
  sums[1] += cell[1] >> kCountBits;
  sums[2] += cell[1] & kMaxBlockRows;
}

// A block's sums for a run of features. Its cells are all zero between uses.
template <class Bin>
class Tile {
 public:
  Tile(const int32_t* first_bin, int64_t n_features)
      : first_bin_(first_bin), n_features_(n_features) {
    auto& buffer = OwnScratch<std::vector<Cell>>();
    Widen(buffer, FirstCell(n_features));
    cells_ = buffer.data();
  }

  // `bins` points at the tile's first feature.
  void AddRows(const Bin* bins, int64_t stride, const Pair* gradients, const int32_t* rows,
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

  void FlushInto(int64_t* histogram) const {
    for (int64_t feature = 0; feature < n_features_; ++feature) {
      Cell* cells = cells_ + FirstCell(feature);
      int64_t* sums = histogram + 3 * int64_t{first_bin_[feature]};
      const int64_t n_bins = std::min<int64_t>(first_bin_[feature + 1] - first_bin_[feature],
                                               FirstCell(feature + 1) - FirstCell(feature));
      for (int64_t bin = 0; bin < n_bins; ++bin) {
        AddCell(std::exchange(cells[bin], Cell{}), sums + 3 * bin);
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

struct Job {
  ffi::ThreadPool& pool;
  int64_t threads;
  const int32_t *first_bin, *gradients, *rows;
  const Segment* segments;
  int64_t n_features, n_nodes, n_bins, width;
  int64_t* histograms;

  int64_t* HistogramOf(int64_t node) const { return histograms + node * n_bins * width; }
};

// The usual case: dense bins, and one gradient and Hessian for each row.
template <class Bin>
void SumPairs(const Job& job, Dense<Bin> matrix) {
  const int64_t n_rows = TotalRows(job.segments, job.n_nodes), n_features = job.n_features;
  const int64_t threads = ThreadsFor(n_rows * n_features, job.threads);
  const int64_t n_tiles = (n_features + kMaxTileFeatures - 1) / kMaxTileFeatures;
  const int64_t block_rows =
      std::clamp(n_rows * n_tiles / (8 * threads), kMinBlockRows, kMaxBlockRows);
  const std::vector<Block> blocks = CutIntoBlocks(job.segments, job.n_nodes, block_rows);
  std::vector<std::mutex> locks(job.n_nodes * n_tiles);

  ParallelFor(job.pool, threads, blocks.size() * n_tiles, [&](int64_t task) {
    const Block block = blocks[task / n_tiles];
    const int64_t tile = task % n_tiles;
    const int64_t begin = n_features * tile / n_tiles, end = n_features * (tile + 1) / n_tiles;
    const Tile<Bin> sums(job.first_bin + begin, end - begin);
    sums.AddRows(matrix.bins + begin, n_features, reinterpret_cast<const Pair*>(job.gradients),
                 job.rows + block.start, block.size);
    std::lock_guard<std::mutex> lock(locks[block.node * n_tiles + tile]);
    sums.FlushInto(job.HistogramOf(block.node));
  });
}

// Any other case. Each task has some of one node's features to itself.
template <class Bins>
void SumVectors(const Job& job, Bins matrix) {
  const int64_t width = job.width, n_rows = TotalRows(job.segments, job.n_nodes);
  const int64_t threads = ThreadsFor(8 * n_rows * width, job.threads);
  const int64_t n_parts = std::min(threads, job.n_features);

  ParallelFor(job.pool, threads, job.n_nodes * n_parts, [&](int64_t task) {
    const Segment segment = job.segments[task / n_parts];
    if (segment.size == 0) return;
    const int64_t part = task % n_parts;
    const int32_t begin = job.n_features * part / n_parts;
    const int32_t end = job.n_features * (part + 1) / n_parts;
    int64_t* histogram = job.HistogramOf(task / n_parts);
    auto sums_of = [&](int32_t feature, int64_t bin) {
      return histogram + (job.first_bin[feature] + bin) * width;
    };
    auto add = [width](int64_t* __restrict sums, const int64_t* __restrict more, int sign = 1) {
      for (int64_t i = 0; i < width; ++i) sums[i] += sign * more[i];
    };

    std::vector<int64_t> own(width, 1), total(width);
    for (int32_t at = segment.start; at < segment.start + segment.size; ++at) {
      std::copy_n(job.gradients + job.rows[at] * (width - 1), width - 1, own.begin());
      add(total.data(), own.data());
      matrix.ForEachStored(job.rows[at], begin, end, [&](int32_t feature, uint32_t bin) {
        add(sums_of(feature, bin), own.data());
      });
    }
    if constexpr (kIsSparse<Bins>) {
      for (int32_t feature = begin; feature < end; ++feature) {
        own = total;
        for (int64_t bin = 0; bin < job.first_bin[feature + 1] - job.first_bin[feature]; ++bin) {
          add(own.data(), sums_of(feature, bin), -1);
        }
        add(sums_of(feature, matrix.zero_bins[feature]), own.data());
      }
    }
  });
}

ffi::Error Histogram(ffi::ThreadPool pool, int64_t threads, Int32s offsets, Int32s gradients,
                     Int32s rows, Int32s segments, Matrix matrix, ffi::Result<Int64s> histograms) {
  const auto shape = histograms->dimensions();
  const Job job{pool, threads, offsets.typed_data(), gradients.typed_data(), rows.typed_data(),
                View<Segment>(segments), offsets.dimensions()[0] - 1, shape[0], shape[1], shape[2],
                histograms->typed_data()};
  std::memset(histograms->untyped_data(), 0, histograms->size_bytes());
  WithMatrix(matrix, [&](auto bins) {
    if constexpr (!kIsSparse<decltype(bins)>) {
      if (job.width == 3) return SumPairs(job, bins);
    }
    SumVectors(job, bins);
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_histogram, Histogram,
                BindKernel()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .RemainingArgs()
                    .Ret<Int64s>());

}  // namespace shardfit
