// Runs the GPU's programs on the host, for tests: blocks and threads one by one, in shuffled order.
#include <cstdlib>
#include <memory>

#include "queue.h"

namespace shardfit::gpu {
namespace {

template <class Kind>
void RunBlocks(const Kind& program, int64_t n_blocks) {
  using Shared = typename Kind::Shared;
  thread_local std::minstd_rand random;
  std::vector<int64_t> blocks(n_blocks);
  std::vector<int> threads(Kind::kThreads);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::iota(threads.begin(), threads.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);

  const auto shared = std::make_unique<Shared>();
  for (int64_t index : blocks) {
    std::memset(shared.get(), 0x5A, sizeof(Shared));  // a GPU leaves what was there
    program.Run(Block<Shared>{index, *shared, threads, random});
  }
}

}  // namespace

// Few multiprocessors, so that a small table has slices of several tiles. The shared memory is an
// L4's, unless a test asks for another card's.
Queue::Queue(void* stream) : stream_(stream), multiprocessors_(3) {
  const char* kilobytes = std::getenv("SHARDFIT_HOST_SHARED_KB");
  shared_bytes_ = (kilobytes ? std::atoi(kilobytes) : 99) << 10;
}

void Queue::Fill(void* memory, size_t n_bytes, uint8_t byte) { std::memset(memory, byte, n_bytes); }

void Queue::Launch(const Program& program, int64_t n_blocks) {
  auto run = [&](const auto& kind) {
    using Shared = typename std::decay_t<decltype(kind)>::Shared;
    if (sizeof(Shared) > shared_bytes()) error_ = "too much shared memory for this card";
    if (!error_) RunBlocks(kind, n_blocks);
  };
  std::visit(run, program);
}

}  // namespace shardfit::gpu
