// Enough of CUDA to run the real kernels and launchers on the host: a fiber per thread, with
// barriers, votes and shuffles as the points where another thread runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define FOCAL_DEVICE inline
#define __device__
#define __global__
#define __grid_constant__
#define __noinline__
#define __launch_bounds__(...)

struct uint2 {
  uint32_t x, y;
};
struct uint4 {
  uint32_t x, y, z, w;
};

struct Dimension {
  unsigned x;
};
extern Dimension threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
bool __any_sync(uint32_t lanes, bool predicate);
double __shfl_xor_sync(uint32_t lanes, double value, int distance);

inline void atomicOr(uint32_t* address, uint32_t bits) { *address |= bits; }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }

using cudaError_t = const char*;  // the message itself
constexpr cudaError_t cudaSuccess = nullptr;
struct cudaFuncAttributes {};
cudaError_t cudaGetLastError();
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : "invalid device";
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}

namespace focal::cuda {

// The emulator has no streams, so the tests pass these flags in place of one.
enum Variant : uintptr_t { kReversed = 1, kErrDownwards = 2 };

void run_grid(int blocks, int threads, uintptr_t variant, const std::function<void()>& kernel);
void* shared_memory(const void* key, size_t bytes);
void fail(const char* message);

template <class Parameter>
void launch(void (*kernel)(Parameter), int blocks, int threads, void* stream,
            const Parameter& parameter) {
  run_grid(blocks, threads, uintptr_t(stream), [&] { kernel(parameter); });
}

template <class T>
T& block_shared() {
  static const char key = 0;
  return *static_cast<T*>(shared_memory(&key, sizeof(T)));
}

template <class Real>
Real pinned(Real value) {
  return value;
}

template <class Word>
Word load_word(const void* address) {
  if (uintptr_t(address) % sizeof(Word)) fail("misaligned load");
  Word word;
  memcpy(&word, address, sizeof word);
  return word;
}

inline void store_word(void* address, uint4 word) {
  if (uintptr_t(address) % sizeof word) fail("misaligned store");
  memcpy(address, &word, sizeof word);
}

}  // namespace focal::cuda
