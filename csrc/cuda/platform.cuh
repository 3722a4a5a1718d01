// The few operations that the host emulator cannot take over under their CUDA names.
#pragma once

#include "../numbers.h"
#include "cuda.h"

#ifdef FOCAL_EMULATED
#include "cuda_shim.h"
#else
#include <cuda_runtime.h>

#include <cassert>

#define FOCAL_DEVICE __device__ __forceinline__

// A release build removes assert(), so call what it would have called.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned,
                                                  const char*) noexcept;

namespace focal::cuda {

template <class Parameter>
void launch(void (*kernel)(Parameter), int blocks, int threads, void* stream,
            const Parameter& parameter) {
  kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(parameter);
}

template <class T>
FOCAL_DEVICE T& block_shared() {
  __shared__ T storage;
  return storage;
}

template <class Word>
FOCAL_DEVICE Word load_word(const void* address) {
  return *static_cast<const Word*>(address);
}

// Spelled out, because the compiler splits a plain uint4 store into four.
FOCAL_DEVICE void store_word(void* address, uint4 word) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)),
               "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w)
               : "memory");
}

// Makes the compiler compute a value here. It would otherwise branch around each logit that a
// select may drop, and lose the overlap between them.
template <class Real>
FOCAL_DEVICE Real pinned(Real value) {
  if constexpr (sizeof(Real) == 4)
    asm volatile("" : "+f"(value));
  else
    asm volatile("" : "+d"(value));
  return value;
}

FOCAL_DEVICE void fail(const char* message) { __assert_fail(message, "focal_cuda", 0, "loss"); }

}  // namespace focal::cuda
#endif

namespace focal::cuda {

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = 0xffffffff;

FOCAL_DEVICE int lane_index() { return threadIdx.x % kWarp; }
FOCAL_DEVICE uint32_t grid_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
FOCAL_DEVICE uint32_t grid_threads() { return gridDim.x * blockDim.x; }

// The lowest `count` bits, for a count in [0, 32].
FOCAL_INLINE constexpr uint32_t low_bits(int count) { return uint32_t((1ull << count) - 1); }

}  // namespace focal::cuda
