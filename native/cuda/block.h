// A block of GPU threads, in a form that the host can run too. Only this file tells the two apart.
//
// A kernel is a program: a struct of arguments with `kThreads`, a `Shared` type and `Run(block)`.
// `Run` is a series of phases with a barrier after each. What lies between phases must be the same
// for all threads, since a GPU runs it in each of them and the host runs it once. Only a phase is
// handed the shared memory, and only a phase may write anything.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define SHARDFIT_DEVICE __device__ __forceinline__
#define SHARDFIT_UNROLL _Pragma("unroll")
#define SHARDFIT_KEEP_LOOP _Pragma("unroll 1")
#else
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>
#define SHARDFIT_DEVICE inline
#define SHARDFIT_UNROLL
#define SHARDFIT_KEEP_LOOP
#endif

namespace shardfit::gpu {

constexpr int kWarp = 32;

#ifdef __CUDACC__

template <class Shared>
struct Block {
  int64_t index;
  Shared& shared;

  template <class Work>
  SHARDFIT_DEVICE void Phase(const Work& work) const {
    work(int(threadIdx.x), shared);
    __syncthreads();
  }
};

// Returns the value that was there before.
SHARDFIT_DEVICE uint32_t AtomicAdd(uint32_t& sum, uint32_t more) { return atomicAdd(&sum, more); }

SHARDFIT_DEVICE void AtomicAdd(int64_t& sum, int64_t more) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&sum), static_cast<unsigned long long>(more));
}

// Sets each lane's bit of the word. All of a warp's threads must call it together.
SHARDFIT_DEVICE void Vote(uint32_t& word, int lane, bool bit) {
  const uint32_t votes = __ballot_sync(0xFFFFFFFFu, bit);
  if (lane == 0) word = votes;
}

SHARDFIT_DEVICE int CountOnes(uint32_t word) { return __popc(word); }

// One load of several neighbours, from an address that is a multiple of their size.
template <class Wide>
SHARDFIT_DEVICE Wide LoadAligned(const void* address) {
  return *static_cast<const Wide*>(address);
}

#else

// Runs each phase thread by thread in a new order, so that a missing barrier changes the result.
template <class Shared>
struct Block {
  int64_t index;
  Shared& shared;
  std::vector<int>& threads;
  std::minstd_rand& random;

  template <class Work>
  void Phase(const Work& work) const {
    std::shuffle(threads.begin(), threads.end(), random);
    for (int thread : threads) work(thread, shared);
  }
};

inline uint32_t AtomicAdd(uint32_t& sum, uint32_t more) { return (sum += more) - more; }
inline void AtomicAdd(int64_t& sum, int64_t more) { sum += more; }

inline void Vote(uint32_t& word, int lane, bool bit) {
  word = (word & ~(1u << lane)) | uint32_t{bit} << lane;
}

inline int CountOnes(uint32_t word) { return __builtin_popcount(word); }

template <class Wide>
Wide LoadAligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Wide)) __builtin_trap();  // as a GPU would
  Wide value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

#endif

template <class Value>
SHARDFIT_DEVICE Value Min(Value a, Value b) {
  return b < a ? b : a;
}

template <class Value>
SHARDFIT_DEVICE Value Max(Value a, Value b) {
  return a < b ? b : a;
}

constexpr int64_t DivideUp(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

// How many of some rising values are at most `limit`.
template <class Value, class Count>
SHARDFIT_DEVICE Count CountUpTo(const Value* rising, Count size, Value limit) {
  Count low = 0;
  for (Count high = size; low < high;) {
    const Count middle = low + (high - low) / 2;
    if (rising[middle] > limit) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace shardfit::gpu
