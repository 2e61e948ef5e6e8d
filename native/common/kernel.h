// What every FFI kernel needs: typed views of buffers, and a parallel loop on XLA's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "instructions.h"
#include "records.h"
#include "xla/ffi/api/ffi.h"

namespace shardfit {

namespace ffi = xla::ffi;

using Int32s = ffi::Buffer<ffi::S32>;
using Int64s = ffi::Buffer<ffi::S64>;
using Words = ffi::Buffer<ffi::U32>;
using Doubles = ffi::Buffer<ffi::F64>;

template <class Record, class Buffer>
Record* View(const Buffer& buffer) {
  return static_cast<Record*>(buffer.untyped_data());
}

// A record that is followed by more values, in a buffer with one row for each.
template <class Record>
const Record& RowOf(const Int64s& buffer, int64_t row) {
  return *reinterpret_cast<const Record*>(buffer.typed_data() + row * buffer.dimensions()[1]);
}

// Calls `use` with a pointer to the bins, which are 8 or 16 bits wide.
template <class Use>
void WithBins(const ffi::AnyBuffer& bins, const Use& use) {
  if (bins.element_type() == ffi::U8) {
    use(View<const uint8_t>(bins));
  } else {
    use(View<const uint16_t>(bins));
  }
}

// This thread's own scratch. It is looked up once, where a `thread_local` would be at every use.
template <class Scratch>
SHARDFIT_APART Scratch& OwnScratch() {
  thread_local Scratch scratch;
  return scratch;
}

template <class Value>
SHARDFIT_APART void Widen(std::vector<Value>& values, size_t size) {
  if (values.size() < size) values.resize(size);
}

// XLA maps fresh memory for each call. Huge pages cost far less to fault in, and to look up.
template <class... Results>
void AskForHugePages([[maybe_unused]] Results&... results) {
#if defined(MADV_HUGEPAGE)
  auto ask = [](uintptr_t start, size_t size) {
    constexpr uintptr_t kPage = 2 << 20;
    const uintptr_t begin = (start + kPage - 1) / kPage * kPage;
    const uintptr_t end = (start + size) / kPage * kPage;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  };
  (ask(reinterpret_cast<uintptr_t>(results->untyped_data()), results->size_bytes()), ...);
#endif
}

// Every kernel's first two parameters are the thread pool and the most threads it may use.
inline auto BindKernel() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<int64_t>("threads");
}

#define SHARDFIT_KERNEL(name, function, binding)           \
  SHARDFIT_EXPORT XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, binding)

// Waking a thread costs about as much as this many steps of an inner loop.
constexpr int64_t kStepsPerThread = 50'000;

inline int64_t ThreadsFor(int64_t steps, int64_t threads) {
  return std::clamp<int64_t>(steps / kStepsPerThread, 1, threads);
}

// Runs task(0) ... task(n_tasks - 1). The caller takes tasks too, and waits only for those that
// a helper has begun, so a pool that is busy with other devices cannot deadlock it.
template <class Task>
void ParallelFor(ffi::ThreadPool& pool, int64_t threads, int64_t n_tasks, const Task& task) {
  struct Progress {
    std::atomic<int64_t> next{0}, done{0};
  };
  // Shared, because a helper may wake after the caller has returned.
  auto progress = std::make_shared<Progress>();
  auto work = [progress, n_tasks, &task] {
    for (int64_t index; (index = progress->next++) < n_tasks; ++progress->done) {
      RunVectorised([&] { task(index); });
    }
  };
  for (int64_t helper = 1; helper < std::min(threads, n_tasks); ++helper) {
    pool.Schedule(decltype(work)(work));
  }
  work();
  while (progress->done < n_tasks) std::this_thread::yield();
}

// A run of rows from one of a batch's nodes.
struct Block {
  int32_t node, start, size;
};

inline int64_t TotalRows(const Segment* segments, int64_t n_nodes) {
  int64_t total = 0;
  for (int64_t node = 0; node < n_nodes; ++node) total += segments[node].size;
  return total;
}

// Cuts each node's rows into equal blocks of at most `max_rows`, in order.
inline std::vector<Block> CutIntoBlocks(const Segment* segments, int64_t n_nodes,
                                        int64_t max_rows) {
  std::vector<Block> blocks;
  for (int32_t node = 0; node < n_nodes; ++node) {
    const int64_t size = segments[node].size, n_blocks = (size + max_rows - 1) / max_rows;
    for (int64_t block = 0; block < n_blocks; ++block) {
      const int32_t begin = size * block / n_blocks, end = size * (block + 1) / n_blocks;
      blocks.push_back({node, segments[node].start + begin, end - begin});
    }
  }
  return blocks;
}

}  // namespace shardfit
