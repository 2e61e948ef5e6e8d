// Where programs are sent to run. `on_device.cu` implements it for a GPU, and `on_host.cc` for
// tests.
#pragma once

#include <variant>

#include "add_trees.h"
#include "categories.h"
#include "histogram.h"
#include "partition.h"
#include "sides.h"
#include "sparse_histogram.h"
#include "sparse_search.h"
#include "subtract.h"

namespace shardfit::gpu {

template <class... Bins>
using ProgramsFor =
    std::variant<AddStoredCells<Bins>..., AddTrees<Bins>..., AddUpSizes, FillZeroBins,
                 Histogram<Bins, kWarp>..., Histogram<Bins, kWarp / 2>..., ListCategories,
                 MarkNodes, MarkSides<Bins>..., MoveRows, PickSplit, SearchCategories,
                 SearchColumns, SearchNumbers, SidesOfNodes<Bins>..., SidesOfSplits<Bins>...,
                 SpreadCells<Bins>..., Subtract, SumNodes>;

using Program = ProgramsFor<uint8_t, uint16_t>;

// Nothing here waits for the GPU, so a CUDA graph can capture all of it.
class Queue {
 public:
  explicit Queue(void* stream);

  int multiprocessors() const { return multiprocessors_; }
  size_t shared_bytes() const { return shared_bytes_; }  // the most that a block may have
  const char* error() const { return error_; }  // the first, after which nothing more is sent

  void Fill(void* memory, size_t n_bytes, uint8_t byte);
  void Launch(const Program& program, int64_t n_blocks);

 private:
  void* stream_;
  int multiprocessors_ = 1, shared_bytes_ = 0;
  const char* error_ = nullptr;
};

}  // namespace shardfit::gpu
