// Runs an unchanged .cu file on the CPU: a thread per CUDA thread, one block after another.
// Compiled for one SOURCE and its KERNEL. Atomics are relaxed, as CUDA's are, so that
// ThreadSanitizer sees no order but that of the barriers.
#include <math.h>

#include "threads.h"

#define __global__
#define __shared__ static
#define __launch_bounds__(...)

static Index blockDim, gridDim;
static Barrier block_barrier, warp_barriers[32];

static void __syncthreads() {
  self().shares_memory = true;
  block_barrier.wait();
}

#define threadIdx (self().thread)
#define blockIdx (self().block)

static void __syncwarp() { warp_barriers[threadIdx.x / 32].wait(); }

// Here no two lanes ever run in step.
static unsigned __activemask() { return 1u << threadIdx.x % 32; }
static void __syncwarp(unsigned) {}

template <class T>
static T __shfl_xor_sync(unsigned, T value, int lanes) {
  static T values[1024];
  values[threadIdx.x] = value;
  __syncwarp();
  value = values[threadIdx.x ^ lanes];
  __syncwarp();
  return value;
}

static void __threadfence() {}  // ThreadSanitizer has none, and they only order atomics

static int atomicAdd(int* at, int value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }

template <class T>
static T atomicExch(T* at, T value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}

template <class T>
static void atomicMin(T* at, T value) {
  for (T old = __atomic_load_n(at, __ATOMIC_RELAXED); value < old;)
    if (__atomic_compare_exchange_n(at, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      break;
}

static auto min(auto a, auto b) { return a < b ? a : b; }
static auto max(auto a, auto b) { return a > b ? a : b; }
static int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#include SOURCE

template <class Argument>
Argument argument_of(void (*)(Argument));
static decltype(argument_of(KERNEL)) argument;

static void run_blocks() {
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    KERNEL(argument);
    if (self().shares_memory) __syncthreads();
  }
}

extern "C" int argument_bytes() { return sizeof argument; }

extern "C" void launch(unsigned blocks, unsigned threads, const void* bytes) {
  __builtin_memcpy(&argument, bytes, sizeof argument);
  gridDim.x = blocks, blockDim.x = threads;
  block_barrier.reset(threads);
  for (auto& barrier : warp_barriers) barrier.reset(32);
  run_threads(threads, run_blocks);
}
