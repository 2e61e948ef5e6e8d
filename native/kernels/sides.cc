// Says which rows go right, a byte for each row, so that workers can tell each other.
#include <cstring>

#include "../common/matrix.h"

namespace shardfit {
namespace {

using Bytes = ffi::Buffer<ffi::U8>;
constexpr int64_t kBlockRows = 8192;

// For the rows of a batch's segments. A dense matrix's lines are columns, a sparse one's rows.
ffi::Error SidesOfSplits(ffi::ThreadPool pool, int64_t threads, Int32s rows, Int32s segments,
                         Int64s splits, Matrix matrix, ffi::Result<Bytes> sides) {
  const int64_t n_nodes = segments.dimensions()[0];
  const std::vector<Block> blocks = CutIntoBlocks(View<Segment>(segments), n_nodes, kBlockRows);
  threads = ThreadsFor(4 * TotalRows(View<Segment>(segments), n_nodes), threads);
  std::memset(sides->untyped_data(), 0, sides->size_bytes());

  WithMatrix(matrix, [&](auto bins) {
    ParallelFor(pool, threads, blocks.size(), [&](int64_t task) {
      const Block block = blocks[task];
      const Split& split = RowOf<Split>(splits, block.node);
      const Test<int64_t> test = split;
      uint8_t* goes_right = sides->typed_data();
      for (int64_t i = 0; i < block.size; ++i) {
        const int32_t row = rows.typed_data()[block.start + i];
        const uint32_t bin =
            kIsSparse<decltype(bins)> ? bins.At(row, test.feature) : bins.At(test.feature, row);
        goes_right[row] = !test.GoesLeft(bin, split.set());
      }
    });
  });
  return ffi::Error::Success();
}

// For every row, at the node that it has reached. The matrix's lines are rows.
ffi::Error SidesOfNodes(ffi::ThreadPool pool, int64_t threads, Int32s reached, Int32s nodes,
                        Int32s sets, Matrix matrix, ffi::Result<Bytes> sides) {
  const int64_t n_rows = reached.element_count(), n_tasks = (n_rows + kBlockRows - 1) / kBlockRows;
  WithMatrix(matrix, [&](auto bins) {
    ParallelFor(pool, ThreadsFor(4 * n_rows, threads), n_tasks, [&](int64_t task) {
      const int64_t end = std::min((task + 1) * kBlockRows, n_rows);
      for (int64_t row = task * kBlockRows; row < end; ++row) {
        const Node& node = View<Node>(nodes)[reached.typed_data()[row]];
        sides->typed_data()[row] =
            node.left > 0 &&
            !node.GoesLeft(bins.At(row, node.feature), sets.typed_data() + node.set_start);
      }
    });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(
    shardfit_sides_of_splits, SidesOfSplits,
    BindKernel().Arg<Int32s>().Arg<Int32s>().Arg<Int64s>().RemainingArgs().Ret<Bytes>());
SHARDFIT_KERNEL(
    shardfit_sides_of_nodes, SidesOfNodes,
    BindKernel().Arg<Int32s>().Arg<Int32s>().Arg<Int32s>().RemainingArgs().Ret<Bytes>());

}  // namespace shardfit
