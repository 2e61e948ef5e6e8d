// Finds the highest ticket that each node draws.
#include "draws.h"
#include "kernel.h"

namespace shardfit {
namespace {

constexpr int64_t kTaskKeys = 32;
constexpr int64_t kFewFeatures = 64;

uint32_t NthLowest(std::vector<uint32_t>& tickets, uint32_t n) {
  if (tickets.size() <= kFewFeatures) {  // counting has no branch to mispredict
    uint32_t found = 0;
    for (const uint32_t ticket : tickets) {
      uint32_t lower = 0;
      for (const uint32_t other : tickets) lower += other < ticket;
      found = lower == n ? ticket : found;
    }
    return found;
  }
  std::nth_element(tickets.begin(), tickets.begin() + n, tickets.end());
  return tickets[n];
}

ffi::Error Cutoffs(ffi::ThreadPool pool, int64_t threads, int64_t n_features, Int64s keys,
                   Int64s n_drawn, ffi::Result<Int64s> cutoffs) {
  const int64_t n_keys = keys.element_count(), n_tasks = (n_keys + kTaskKeys - 1) / kTaskKeys;
  ParallelFor(pool, ThreadsFor(8 * n_keys * n_features, threads), n_tasks, [&](int64_t task) {
    std::vector<uint32_t> tickets(n_features);
    for (int64_t at = task * kTaskKeys; at < std::min((task + 1) * kTaskKeys, n_keys); ++at) {
      const int64_t key = keys.typed_data()[at];
      cutoffs->typed_data()[at] = 0;
      if (key < 0) continue;
      for (uint32_t feature = 0; feature < n_features; ++feature) {
        tickets[feature] = Ticket(key, feature);
      }
      cutoffs->typed_data()[at] = NthLowest(tickets, *n_drawn.typed_data() - 1);
    }
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(
    shardfit_cutoffs, Cutoffs,
    BindKernel().Attr<int64_t>("n_features").Arg<Int64s>().Arg<Int64s>().Ret<Int64s>());

}  // namespace shardfit
