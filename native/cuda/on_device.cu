// Runs programs on the GPU that XLA has made current, on its stream.
#include <cuda_runtime.h>

#include "queue.h"

namespace shardfit::gpu {
namespace {

// A multiprocessor has registers for 1,024 threads with 64 each, which is enough for most.
template <class Kind>
constexpr int kThreadsAtOnce = 1024;

template <>
constexpr int kThreadsAtOnce<SearchColumns> = 512;

template <class Kind>
__global__ void __launch_bounds__(Kind::kThreads, kThreadsAtOnce<Kind> / Kind::kThreads)
    RunBlocks(const Kind program) {
  using Shared = typename Kind::Shared;
  extern __shared__ __align__(16) unsigned char memory[];
  program.Run(Block<Shared>{blockIdx.x, *reinterpret_cast<Shared*>(memory)});
}

template <class Kind>
cudaError_t Start(Kind program, unsigned n_blocks, cudaStream_t stream) {
  constexpr int kBytes = sizeof(typename Kind::Shared), kBytesUnasked = 48 << 10;
  if (kBytes > kBytesUnasked) {  // each time, as the limit belongs to a device
    const auto limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    if (auto status = cudaFuncSetAttribute(RunBlocks<Kind>, limit, kBytes)) return status;
  }
  void* arguments[] = {&program};
  return cudaLaunchKernel(RunBlocks<Kind>, n_blocks, Kind::kThreads, arguments, kBytes, stream);
}

const char* Described(cudaError_t status) { return status ? cudaGetErrorString(status) : nullptr; }

}  // namespace

Queue::Queue(void* stream) : stream_(stream) {
  int device;
  error_ = Described(cudaGetDevice(&device));
  auto ask = [&](int& value, cudaDeviceAttr attribute) {
    if (!error_) error_ = Described(cudaDeviceGetAttribute(&value, attribute, device));
  };
  ask(multiprocessors_, cudaDevAttrMultiProcessorCount);
  ask(shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin);
}

void Queue::Fill(void* memory, size_t n_bytes, uint8_t byte) {
  if (!error_) error_ = Described(cudaMemsetAsync(memory, byte, n_bytes, cudaStream_t(stream_)));
}

void Queue::Launch(const Program& program, int64_t n_blocks) {
  if (!error_ && n_blocks > INT32_MAX) error_ = "too many blocks for one launch";
  if (error_ || n_blocks == 0) return;
  auto start = [&](const auto& kind) { return Start(kind, n_blocks, cudaStream_t(stream_)); };
  error_ = Described(std::visit(start, program));
}

}  // namespace shardfit::gpu
