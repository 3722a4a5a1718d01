// The one kernel template, and the choice of its instance.
#pragma once

#include "dense.cuh"
#include "planes.cuh"
#include "reduce.cuh"
#include "rows.cuh"

namespace focal::cuda {

template <class Real, class Layout>
struct Parameters {
  Arguments args;
  Coefficients<Real> coefficients;
  Layout layout;
  double* partials;
};

template <class Real>
FOCAL_DEVICE void rescale(const Arguments& args, Real ratio) {
  constexpr int size = kPackSize<Real>, packs = 4, tile = kWarp * packs * size;
  const int64_t count = args.outer * args.middle * args.inner;
  Real* gradient = static_cast<Real*>(args.gradient.data);
  for (int64_t begin = grid_thread() / kWarp * tile; begin + tile <= count;
       begin += grid_threads() / kWarp * tile) {
    const Span span = tile_span<size, packs>(begin, tile);
    uint4 stored[packs];
    load_packs<Real>(args.gradient, span, stored);
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      Pack<Real, size> values = unpack<Real, Real, size>({stored[p]});
      FOCAL_UNROLL
      for (int i = 0; i < size; ++i) values.at[i] *= ratio;
      store_pack<Real>(args.gradient, span, p, values);
    }
  }
  FOCAL_NO_UNROLL
  for (int64_t i = count / tile * tile + grid_thread(); i < count; i += grid_threads())
    gradient[i] *= ratio;
}

// Four resident blocks cap a thread at 64 registers. The kernels that need more take fewer.
template <class T, Formula formula, Extras extras>
FOCAL_INLINE constexpr int resident_blocks() {
  if (sizeof(T) == 8 || extras == Extras::PerLogit) return 2;
  if (extras == Extras::Weights) return formula == Formula::HardSquare ? 3 : 2;
  return formula == Formula::Smoothed ? 3 : 4;
}

template <class T, class Layout, Formula formula, Extras extras>
__global__ void __launch_bounds__(kMaxThreads, (resident_blocks<T, formula, extras>()))
    focal_loss_kernel(const __grid_constant__ Parameters<RealOf<T>, Layout> parameters) {
  const Arguments& args = parameters.args;
  const auto scaling = read_scaling<T>(args);
  if (scaling.action == Action::Keep) return;
  if constexpr (kRescalable<T>) {
    if (scaling.action == Action::Rescale) return rescale(args, scaling.second);
  }
  if (args.stage == Stage::Forward && grid_thread() == 0) *args.record = scaling.record;

  Evaluator<T, formula, extras> evaluator{args, parameters.coefficients, scaling};
  parameters.layout.walk(evaluator);
  if (!args.total.data) return;
  const double sum = block_sum(evaluator.sum);
  if (threadIdx.x == 0) parameters.partials[blockIdx.x] = sum;
}

// Returns the number of blocks.
template <class T, class Layout, Formula formula, Extras extras>
int launch_instance(const Arguments& args, const Placement& placement) {
  int64_t threads;
  const Layout layout = Layout::template plan<Evaluator<T, formula, extras>>(args, &threads);
  const int64_t wanted = (threads + placement.threads - 1) / placement.threads;
  const int blocks = wanted < 1                      ? 1
                     : wanted < placement.max_blocks ? int(wanted)
                                                     : placement.max_blocks;
  launch(focal_loss_kernel<T, Layout, formula, extras>, blocks, placement.threads, placement.stream,
         {args, rounded<RealOf<T>>(args.coefficients), layout, placement.partials});
  return blocks;
}

// Every instance adds to the install time, so rare calls borrow a more general one.
template <class T, class Layout>
int launch_layout(const Arguments& args, const Placement& placement) {
  Formula formula = choose_formula(args);
  const Extras extras = args.losses.data || args.upstream_per_logit  ? Extras::PerLogit
                        : args.weight.data || args.class_weight.data ? Extras::Weights
                                                                     : Extras::None;
#define FOCAL_INSTANCE(F, X) launch_instance<T, Layout, Formula::F, Extras::X>(args, placement)
#define FOCAL_TUNED(F, X)                                                          \
  if constexpr (sizeof(T) < 8) {                                                   \
    if (formula == Formula::F && extras <= Extras::X) return FOCAL_INSTANCE(F, X); \
  }
  if constexpr (std::is_same_v<Layout, Dense>) {
    FOCAL_TUNED(SoftPlain, None)
    FOCAL_TUNED(SoftSquare, None)
    FOCAL_TUNED(SoftSquare, PerLogit)
    FOCAL_TUNED(SoftPower, None)
    FOCAL_TUNED(GaussianSquare, None)
    if (args.loss == Loss::Gaussian) return FOCAL_INSTANCE(GaussianPower, PerLogit);
    return FOCAL_INSTANCE(SoftPower, PerLogit);
  } else {
    FOCAL_TUNED(HardSquare, None)
    FOCAL_TUNED(HardSquare, Weights)
    FOCAL_TUNED(HardSquare, PerLogit)
    FOCAL_TUNED(HardPlain, None)
    if (formula == Formula::HardPlain) formula = Formula::HardPower;
    FOCAL_TUNED(HardPower, None)
    FOCAL_TUNED(HardPower, Weights)
    FOCAL_TUNED(Smoothed, None)
    return FOCAL_INSTANCE(Smoothed, PerLogit);
  }
#undef FOCAL_TUNED
#undef FOCAL_INSTANCE
}

template <class T>
int launch_for(const Arguments& args, const Placement& placement) {
  if (takes_targets(choose_formula(args))) return launch_layout<T, Dense>(args, placement);
  if (args.inner == 1) return launch_layout<T, Rows>(args, placement);
  return launch_layout<T, Planes>(args, placement);
}

}  // namespace focal::cuda
