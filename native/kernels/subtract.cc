// Stores each built histogram in the pool, and turns its parent's into its sibling's.
#include "../common/kernel.h"

namespace shardfit {
namespace {

// The result is the same buffer as the first argument.
ffi::Error Subtract(ffi::ThreadPool pool, int64_t threads, Int64s, Int64s built, Int32s slots,
                    Int32s parent_slots, ffi::Result<Int64s> histograms) {
  const int64_t n_nodes = built.dimensions()[0], width = built.element_count() / n_nodes;
  const int32_t *slot = slots.typed_data(), *parent_slot = parent_slots.typed_data();
  const int64_t n_active = std::count_if(slot, slot + n_nodes, [](int32_t s) { return s >= 0; });

  ParallelFor(pool, ThreadsFor(n_active * width, threads), n_nodes, [&](int64_t node) {
    if (slot[node] < 0) return;
    const int64_t *child = built.typed_data() + node * width, size = width;
    std::copy_n(child, size, histograms->typed_data() + slot[node] * size);
    if (parent_slot[node] < 0) return;
    int64_t* parent = histograms->typed_data() + parent_slot[node] * size;
    for (int64_t i = 0; i < size; ++i) parent[i] -= child[i];
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_subtract, Subtract,
                BindKernel().Arg<Int64s>().Arg<Int64s>().Arg<Int32s>().Arg<Int32s>().Ret<Int64s>());

}  // namespace shardfit
