// Sums gradients, Hessians and rows by bin, for a batch of nodes.
#include <cstring>
#include <mutex>
#include <numeric>

#include "../common/matrix.h"
#include "tile.h"

namespace shardfit {
namespace {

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
  std::vector<int32_t> features(n_features);
  std::iota(features.begin(), features.end(), 0);
  const Tiling tiling(std::move(features));
  const int64_t n_tiles = tiling.size(), block_rows = tiling.BlockRows(n_rows, threads);
  const std::vector<Block> blocks = CutIntoBlocks(job.segments, job.n_nodes, block_rows);
  std::vector<std::mutex> locks(job.n_nodes * n_tiles);

  ParallelFor(job.pool, threads, blocks.size() * n_tiles, [&](int64_t task) {
    const Block block = blocks[task / n_tiles];
    const int64_t tile = task % n_tiles;
    const Tile<Bin> sums(job.first_bin, tiling[tile]);
    sums.AddRows(matrix, reinterpret_cast<const Pair*>(job.gradients), job.rows + block.start,
                 block.size);
    std::lock_guard<std::mutex> lock(locks[block.node * n_tiles + tile]);
    sums.FlushInto(job.HistogramOf(block.node), false);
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
