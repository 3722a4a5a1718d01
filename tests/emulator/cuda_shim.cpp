#include "cuda_shim.h"

#include <ucontext.h>

#include <cfloat>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;

struct Barrier {
  unsigned arrived, generation;
};

struct Fiber {
  ucontext_t context;
  std::vector<char> stack;
  bool finished;
  const Barrier* barrier;  // what it waits at, until that generation has passed
  unsigned generation;
  double offered;  // to a vote or shuffle
};

std::mutex device;  // one launch at a time
ucontext_t scheduler;
Fiber fibers[kMaxThreads];
Barrier block_barrier, warp_barriers[kMaxThreads / kWarp];
std::map<const void*, std::vector<unsigned char>> shared;
const std::function<void()>* running_kernel;
double error_sign = 1;
thread_local cudaError_t last_error;

void wait(Barrier& barrier, unsigned members) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.barrier = &barrier;
  fiber.generation = barrier.generation;
  if (++barrier.arrived == members) barrier = {0, barrier.generation + 1};
  swapcontext(&fiber.context, &scheduler);
}

void start_fiber() {
  (*running_kernel)();
  fibers[threadIdx.x].finished = true;
}

void prepare(Fiber& fiber) {
  fiber.stack.resize(kStackBytes);
  fiber.finished = false;
  fiber.barrier = nullptr;
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
  fiber.context.uc_link = &scheduler;
  makecontext(&fiber.context, start_fiber, 0);
}

// Runs one warp as far as it can go alone, so that a missing block barrier shows.
bool advance_warp(unsigned warp, bool reversed) {
  bool advanced = false;
  for (bool moving = true; std::exchange(moving, false);) {
    for (unsigned i = 0; i < kWarp; ++i) {
      threadIdx.x = warp * kWarp + (reversed ? kWarp - 1 - i : i);
      Fiber& fiber = fibers[threadIdx.x];
      if (fiber.finished || (fiber.barrier && fiber.barrier->generation == fiber.generation))
        continue;
      swapcontext(&scheduler, &fiber.context);
      moving = advanced = true;
    }
  }
  return advanced;
}

void run_block(bool reversed) {
  shared.clear();
  block_barrier = {};
  for (Barrier& barrier : warp_barriers) barrier = {};
  for (unsigned i = 0; i < blockDim.x; ++i) prepare(fibers[i]);
  const unsigned warps = blockDim.x / kWarp;
  for (bool moving = true; std::exchange(moving, false);) {
    for (unsigned i = 0; i < warps; ++i)
      moving |= advance_warp(reversed ? warps - 1 - i : i, reversed);
  }
  for (unsigned i = 0; i < blockDim.x; ++i) {
    if (!fibers[i].finished) focal::cuda::fail("deadlock at a barrier");
  }
}

// Publishes a value to the warp, and lets `read` see every lane's.
template <class Read>
double exchange(double value, Read read) {
  fibers[threadIdx.x].offered = value;
  __syncwarp();
  const double result = read(fibers + threadIdx.x / kWarp * kWarp);
  __syncwarp();
  return result;
}

// The float furthest from `exact`, in this launch's direction, that is within `bound` of it.
float worst(double exact, double bound) {
  if (!std::isfinite(exact)) return float(exact);
  float result = float(exact + error_sign * bound);
  if (std::fabs(result - exact) > bound) result = std::nextafter(result, float(exact));
  return std::fabs(result) < FLT_MIN ? 0 : result;
}

double ulp(double x) {
  return x == 0 || !std::isfinite(x) ? 0 : std::ldexp(1.0, std::ilogb(x) - 23);
}

}  // namespace

void __syncthreads() { wait(block_barrier, blockDim.x); }
void __syncwarp() { wait(warp_barriers[threadIdx.x / kWarp], kWarp); }

bool __any_sync(uint32_t, bool predicate) {
  return exchange(predicate, [](const Fiber* lanes) {
    double votes = 0;
    for (int lane = 0; lane < kWarp; ++lane) votes += lanes[lane].offered;
    return votes;
  });
}

double __shfl_xor_sync(uint32_t, double value, int distance) {
  return exchange(
      value, [=](const Fiber* lanes) { return lanes[threadIdx.x % kWarp ^ distance].offered; });
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

namespace focal {

// The errors that the PTX manual allows.
float approximate_exp2(float x) {
  const double exact = std::exp2(double{x});
  return x == 0 ? 1 : worst(exact, 2 * ulp(exact));
}

float approximate_reciprocal(float x) { return worst(1 / double{x}, ulp(1 / double{x})); }

float approximate_log2(float x) {
  const double exact = std::log2(double{x});
  return worst(exact, 0x1p-22 * std::fmax(1, std::fabs(exact)));
}

namespace cuda {

void run_grid(int blocks, int threads, uintptr_t variant, const std::function<void()>& kernel) {
  if (blocks < 1 || threads < 1 || threads > kMaxThreads || threads % kWarp) {
    return fail("invalid launch configuration");
  }
  const std::lock_guard<std::mutex> lock(device);
  running_kernel = &kernel;
  error_sign = variant & kErrDownwards ? -1 : 1;
  gridDim.x = blocks, blockDim.x = threads;
  for (int i = 0; i < blocks; ++i) {
    blockIdx.x = variant & kReversed ? blocks - 1 - i : i;
    run_block(variant & kReversed);
  }
}

// Starts as all ones: NaN as a sum, and every logit as a mask.
void* shared_memory(const void* key, size_t bytes) {
  return shared.try_emplace(key, bytes, 0xff).first->second.data();
}

void fail(const char* message) { last_error = message; }

}  // namespace cuda
}  // namespace focal
