// Shares the blocks out among threads. FOCAL_CPU_KERNEL names this build's entry point.
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "block.h"

namespace focal::cpu {
namespace {

// One partial sum per chunk, whichever thread computes it, so the thread count changes no bit.
constexpr int64_t kChunk = 8 * kBlock;

// Subnormal results are far below the accuracy bounds, and many processors take 100 cycles on each.
class FlushToZero {
#ifdef __SSE__
  const unsigned saved_ = _mm_getcsr();

 public:
  FlushToZero() { _mm_setcsr((saved_ | _MM_FLUSH_ZERO_ON) & ~0x40u /* subnormal inputs count */); }
  ~FlushToZero() { _mm_setcsr(saved_); }
#endif
};

// Faulting a new output in 4 KiB at a time would cost more than computing it.
void ask_for_huge_pages([[maybe_unused]] Array array, [[maybe_unused]] int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t bytes = count * (array.dtype == DType::Float64   ? 8
                                   : array.dtype == DType::Float32 ? 4
                                                                   : 2);
  if (!array.data || bytes < 2 * kHugePage) return;
  const uintptr_t begin = (uintptr_t(array.data) + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (uintptr_t(array.data) + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <class Real>
void rescale(Real* gradient, int64_t count, Real ratio, int threads) {
#pragma omp parallel num_threads(threads) if (count > 8 * kChunk)
  {
    [[maybe_unused]] const FlushToZero flush;
#pragma omp for simd nowait
    for (int64_t i = 0; i < count; ++i) gradient[i] *= ratio;
  }
}

template <class Real>
auto block_function(Formula formula) {
  using Kernel = BlockKernel<Real>;
  switch (formula) {
    case Formula::HardPlain: return &Kernel::template run<Formula::HardPlain>;
    case Formula::HardSquare: return &Kernel::template run<Formula::HardSquare>;
    case Formula::HardPower: return &Kernel::template run<Formula::HardPower>;
    case Formula::Smoothed: return &Kernel::template run<Formula::Smoothed>;
    case Formula::SoftPlain: return &Kernel::template run<Formula::SoftPlain>;
    case Formula::SoftSquare: return &Kernel::template run<Formula::SoftSquare>;
    case Formula::SoftPower: return &Kernel::template run<Formula::SoftPower>;
    case Formula::GaussianSquare: return &Kernel::template run<Formula::GaussianSquare>;
    default: return &Kernel::template run<Formula::GaussianPower>;
  }
}

template <class Real>
int64_t run(const Arguments& args, const Scaling<Real>& scaling, int threads) {
  const int64_t count = args.outer * args.middle * args.inner;
  if (scaling.action == Action::Keep) return kAllValid;
  if (scaling.action == Action::Rescale) {
    rescale(static_cast<Real*>(args.gradient.data), count, scaling.second, threads);
    return kAllValid;
  }
  ask_for_huge_pages(args.losses, count);
  ask_for_huge_pages(args.gradient, count);

  const auto run_block = block_function<Real>(choose_formula(args));
  const int64_t chunks = (count + kChunk - 1) / kChunk;
  const std::unique_ptr<double[]> partials(new double[chunks]);
  int64_t first_bad = kAllValid;
#pragma omp parallel num_threads(threads) if (chunks > 1) reduction(min : first_bad)
  {
    [[maybe_unused]] const FlushToZero flush;
    BlockKernel<Real> kernel(args, scaling);
#pragma omp for schedule(static) nowait
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t end = std::min(count, (chunk + 1) * kChunk);
      double sum = 0;
      for (int64_t begin = chunk * kChunk; begin < end; begin += kBlock) {
        sum += (kernel.*run_block)({begin, int(std::min<int64_t>(kBlock, end - begin))});
      }
      partials[chunk] = sum;
    }
    first_bad = kernel.first_bad;
  }

  if (args.stage == Stage::Forward) *args.record = scaling.record;
  if (args.total.data) {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) sum += partials[chunk];
    *static_cast<Real*>(args.total.data) = Real(sum / scaling.record.divisor);
  }
  return first_bad;
}

}  // namespace

int64_t FOCAL_CPU_KERNEL(const Arguments& args, int threads) {
  switch (args.logits.dtype) {
    case DType::Float64: return run(args, read_scaling<double>(args), threads);
    case DType::Float32: return run(args, read_scaling<float>(args), threads);
    default: return run(args, read_scaling<Half>(args), threads);
  }
}

}  // namespace focal::cpu
