// What XLA calls: each handler turns buffers into programs, and chooses how many blocks run them.
// src/shardfit/trees/kernels/cuda.py gives the shapes, and scratch space as further results.
#include <algorithm>

#include "binding.h"

namespace shardfit::gpu {
namespace {

constexpr int64_t kSlicesEach = 8;  // for a multiprocessor, where a slice costs little to set up

void Fill(Queue& queue, Buffer buffer, uint8_t byte = 0) {
  queue.Fill(buffer.untyped_data(), buffer.size_bytes(), byte);
}

template <class Kind>
void LaunchThreads(Queue& queue, const Kind& program, int64_t n_threads) {
  queue.Launch(program, DivideUp(n_threads, Kind::kThreads));
}

Batch SendBatch(Queue& queue, Buffer segments, Buffer ends) {
  queue.Launch(AddUpSizes{As<Segment>(segments), As<int32_t>(ends), int32_t(Extent(ends))}, 1);
  const int64_t n_slices = kSlicesEach * queue.multiprocessors();
  return {As<Segment>(segments), As<int32_t>(ends), Extent(ends), n_slices};
}

BatchRows SendTotals(Queue& queue, Batch batch, Buffer rows, Buffer gradients, Buffer totals) {
  const BatchRows own{batch, As<int32_t>(rows), As<int32_t>(gradients), Extent(totals, 1)};
  Fill(queue, totals);
  queue.Launch(SumNodes{own, As<int64_t>(totals)}, batch.n_slices);
  return own;
}

void SendHistogram(Queue& queue, Bins bins, Buffer offsets, Buffer gradients, Buffer rows,
                   Buffer segments, Buffer histograms, Buffer ends) {
  const Batch batch = SendBatch(queue, segments, ends);
  Fill(queue, histograms);
  auto send = [&](auto program, const auto* cells) {
    program = {batch,
               cells,
               As<int32_t>(offsets),
               As<int32_t>(gradients),
               As<int32_t>(rows),
               As<int64_t>(histograms),
               Extent(histograms, 1),
               int32_t(Extent(bins.bins, 1)),
               int32_t(Extent(gradients, 1))};
    // A block fills a multiprocessor. Each further one costs a flush, so there is one wave of them,
    // unless the tasks are so many that a single wave might leave much of the GPU idle.
    const int64_t n_tasks = program.n_tasks(), waves = n_tasks <= 8 ? 1 : 4;
    program.batch.n_slices = std::max<int64_t>(waves * queue.multiprocessors() / n_tasks, 1);
    queue.Launch(program, program.batch.n_slices * n_tasks);
  };
  bins.With([&](auto matrix, auto bin) {
    using Roomy = Histogram<decltype(bin), kWarp>;
    if (sizeof(typename Roomy::Shared) <= queue.shared_bytes()) return send(Roomy{}, matrix.bins);
    send(Histogram<decltype(bin), kWarp / 2>{}, matrix.bins);
  });
}

void SendSparseHistogram(Queue& queue, Bins bins, Buffer offsets, Buffer gradients, Buffer rows,
                         Buffer segments, Buffer sums, Buffer ends, Buffer totals) {
  const Batch batch = SendBatch(queue, segments, ends);
  const BatchRows own = SendTotals(queue, batch, rows, gradients, totals);
  const Histograms histograms{As<int64_t>(sums), As<int32_t>(offsets), Extent(sums, 1)};
  Fill(queue, sums);
  bins.With([&](auto matrix, auto bin) {
    queue.Launch(AddStoredCells<decltype(bin)>{own, matrix, histograms}, batch.n_slices);
  });
  const int64_t n_features = Extent(offsets) - 1;
  const FillZeroBins program{histograms,    bins.zero_bins, As<int64_t>(totals),
                             batch.n_nodes, n_features,     own.width};
  LaunchThreads(queue, program, batch.n_nodes * n_features * own.width);
}

void SendSubtract(Queue& queue, Buffer, Buffer built, Buffer slots, Buffer parent_slots,
                  Buffer pool) {
  const Subtract program{As<int64_t>(pool), As<int64_t>(built), As<int32_t>(slots),
                         As<int32_t>(parent_slots), Extent(pool, 1) * Extent(pool, 2)};
  queue.Launch(program, Extent(slots) * program.n_runs());
}

void SendPartition(Queue& queue, Buffer, Bins columns, Buffer segments, Buffer tests, Buffer rows,
                   Buffer node_lefts, Buffer ends, Buffer marked, Buffer piece_lefts) {
  Batch batch = SendBatch(queue, segments, ends);
  batch.n_slices = std::min(batch.n_slices, Extent(piece_lefts) - batch.n_nodes);
  const Partition partition{batch, As<int32_t>(rows), As<int32_t>(marked),
                            As<uint32_t>(piece_lefts), As<uint32_t>(node_lefts)};
  const Tests own_tests{As<int64_t>(tests), Extent(tests, 1)};
  Fill(queue, node_lefts);
  columns.With([&](auto matrix, auto bin) {
    const int64_t column_size = Extent(columns.bins, 1);
    queue.Launch(MarkSides<decltype(bin)>{partition, matrix.bins, column_size, own_tests},
                 batch.n_slices);
  });
  queue.Launch(MoveRows{partition}, batch.n_slices);
}

void SendSearch(Queue& queue, Buffer pool, Buffer queries, Buffer offsets, Buffer features,
                Buffer kinds, Buffer rules, Buffer results, Buffer found) {
  const int64_t n_nodes = Extent(queries), n_features = Extent(features);
  const Search search{As<Sums>(pool),        As<Query>(queries), As<int32_t>(offsets),
                      As<int32_t>(features), As<int32_t>(kinds), As<Rules>(rules),
                      As<Found>(found),      Extent(pool, 1),    n_features};
  const Splits splits{As<int64_t>(results), Extent(results, 1)};
  const int32_t set_width = splits.set_width();
  queue.Launch(SearchNumbers{search}, n_nodes * n_features);
  if (set_width > 0) queue.Launch(SearchCategories{search, set_width}, n_nodes * n_features);
  queue.Launch(PickSplit{search.queries, search.found, n_features, splits}, n_nodes);
  if (set_width > 0) queue.Launch(ListCategories{search, splits}, n_nodes);
}

void SendSearchRows(Queue& queue, Bins bins, Buffer gradients, Buffer rows, Buffer segments,
                    Buffer queries, Buffer offsets, Buffer features, Buffer kinds, Buffer rules,
                    Buffer results, Buffer found, Buffer ends, Buffer totals, Buffer node_of_row,
                    Buffer cells) {
  const Batch batch = SendBatch(queue, segments, ends);
  SendTotals(queue, batch, rows, gradients, totals);
  Fill(queue, node_of_row, uint8_t(kNoNode));
  queue.Launch(MarkNodes{batch, As<int32_t>(rows), As<uint16_t>(node_of_row)}, batch.n_slices);

  const Columns columns{batch, bins.starts, As<int32_t>(offsets), As<Cell>(cells),
                        Extent(features)};
  Fill(queue, cells);
  bins.With([&](auto matrix, auto bin) {
    using Kind = SpreadCells<decltype(bin)>;
    LaunchThreads(queue, Kind{columns, matrix, As<Pair>(gradients), As<uint16_t>(node_of_row)},
                  Extent(bins.bins));
  });

  const SearchColumns search{
      columns,         As<Query>(queries), As<int32_t>(features), As<int32_t>(kinds),
      bins.zero_bins,  As<Rules>(rules),   As<Sums>(totals),      As<Found>(found),
      Extent(found, 1)};
  const Splits splits{As<int64_t>(results), Extent(results, 1)};
  LaunchThreads(queue, search, batch.n_nodes * search.n_parts);
  queue.Launch(PickSplit{search.queries, search.found, search.n_parts, splits}, batch.n_nodes);
}

void SendSidesOfSplits(Queue& queue, Buffer rows, Bins bins, Buffer segments, Buffer tests,
                       Buffer sides, Buffer ends) {
  const Batch batch = SendBatch(queue, segments, ends);
  const Tests own_tests{As<int64_t>(tests), Extent(tests, 1)};
  Fill(queue, sides);
  auto send = [&](auto matrix, auto bin) {
    using Kind = SidesOfSplits<decltype(bin)>;
    queue.Launch(Kind{batch, matrix, As<int32_t>(rows), own_tests, As<uint8_t>(sides)},
                 batch.n_slices);
  };
  bins.With(send, /*by_column=*/true);
}

void SendSidesOfNodes(Queue& queue, Buffer reached, Bins bins, Buffer nodes, Buffer sets,
                      Buffer sides) {
  bins.With([&](auto matrix, auto bin) {
    const SidesOfNodes<decltype(bin)> program{
        matrix,       As<int32_t>(reached), As<Node>(nodes), As<int32_t>(sets), As<uint8_t>(sides),
        Extent(sides)};
    LaunchThreads(queue, program, program.n_rows);
  });
}

void SendAddTrees(Queue& queue, Buffer, Bins bins, Buffer spans, Buffer nodes, Buffer sets,
                  Buffer values, Buffer margins) {
  bins.With([&](auto matrix, auto bin) {
    const AddTrees<decltype(bin)> program{As<double>(margins), matrix,
                                          As<TreeSpan>(spans), As<Node>(nodes),
                                          As<int32_t>(sets),   As<double>(values),
                                          Extent(margins, 1),  Extent(spans),
                                          Extent(values, 1)};
    LaunchThreads(queue, program, program.n_rows);
  });
}

}  // namespace

SHARDFIT_HANDLER(shardfit_cuda_add_trees, SendAddTrees);
SHARDFIT_HANDLER(shardfit_cuda_histogram, SendHistogram);
SHARDFIT_HANDLER(shardfit_cuda_partition, SendPartition);
SHARDFIT_HANDLER(shardfit_cuda_search, SendSearch);
SHARDFIT_HANDLER(shardfit_cuda_search_rows, SendSearchRows);
SHARDFIT_HANDLER(shardfit_cuda_sides_of_nodes, SendSidesOfNodes);
SHARDFIT_HANDLER(shardfit_cuda_sides_of_splits, SendSidesOfSplits);
SHARDFIT_HANDLER(shardfit_cuda_sparse_histogram, SendSparseHistogram);
SHARDFIT_HANDLER(shardfit_cuda_subtract, SendSubtract);

}  // namespace shardfit::gpu
