// Finds the highest ticket that each node draws.
#include "../common/draws.h"
#include "../common/kernel.h"

namespace shardfit {
namespace {

constexpr int64_t kTaskKeys = 32;

ffi::Error Cutoffs(ffi::ThreadPool pool, int64_t threads, int64_t n_features, Int64s keys,
                   Int64s n_drawn, ffi::Result<Int64s> cutoffs) {
  const int64_t n_keys = keys.element_count(), n_tasks = (n_keys + kTaskKeys - 1) / kTaskKeys;
  ParallelFor(pool, ThreadsFor(8 * n_keys * n_features, threads), n_tasks, [&](int64_t task) {
    RunWithWidestVectors([&] {
      for (int64_t at = task * kTaskKeys; at < std::min((task + 1) * kTaskKeys, n_keys); ++at) {
        const int64_t key = keys.typed_data()[at];
        cutoffs->typed_data()[at] = key < 0 ? 0 : Cutoff(key, *n_drawn.typed_data(), n_features);
      }
    });
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(
    shardfit_cutoffs, Cutoffs,
    BindKernel().Attr<int64_t>("n_features").Arg<Int64s>().Arg<Int64s>().Ret<Int64s>());

}  // namespace shardfit
