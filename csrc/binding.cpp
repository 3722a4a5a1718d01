// Python passes addresses, sizes and codes. No torch header is included, so one build serves every
// torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "cpu/cpu.h"
#include "cuda/cuda.h"

namespace py = pybind11;
using namespace focal;

namespace {

using Triple = std::array<int64_t, 3>;
using Buffer = std::optional<std::pair<uintptr_t, int>>;  // address and dtype code

Array array(const Buffer& buffer) {
  return buffer ? Array{reinterpret_cast<void*>(buffer->first), DType(buffer->second)} : Array{};
}

Arguments make_arguments(int stage, int loss, std::array<double, 6> c, Triple shape,
                         std::optional<Triple> weight_strides, int64_t background, int64_t ignore,
                         double divisor, double expected_upstream, bool upstream_per_logit,
                         const std::array<Buffer, 11>& buffers) {
  Arguments args = {};
  args.stage = Stage(stage);
  args.loss = Loss(loss);
  args.coefficients = {c[0], c[1], c[2], c[3], c[4], c[5]};
  args.outer = shape[0], args.middle = shape[1], args.inner = shape[2];
  args.background = background, args.ignore = ignore;
  args.divisor = divisor, args.expected_upstream = expected_upstream;
  args.upstream_per_logit = upstream_per_logit;
  const Buffer* next = buffers.data();
  for (Array* field :
       {&args.logits, &args.targets, &args.scores, &args.weight, &args.class_weight,
        &args.normalizer, &args.upstream, &args.total, &args.losses, &args.gradient}) {
    *field = array(*next++);
  }
  args.record = static_cast<Record*>(array(*next).data);
  args.weight_per_logit = args.weight.data && !weight_strides;
  if (weight_strides)
    std::copy(weight_strides->begin(), weight_strides->end(), args.weight_strides);
  return args;
}

}  // namespace

PYBIND11_MODULE(FOCAL_MODULE, module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::class_<Arguments>(module, "Arguments", py::module_local()).def(py::init(&make_arguments));

  py::list instruction_sets;
  for (const cpu::Build& build : cpu::builds()) instruction_sets.append(build.instruction_set);
  module.attr("instruction_sets") = instruction_sets;
  module.def(
      "run_cpu",
      [](const Arguments& args, size_t build, int threads) -> std::optional<int64_t> {
        const int64_t first_bad = cpu::builds().at(build).kernel(args, threads);
        if (first_bad == cpu::kAllValid) return std::nullopt;
        return first_bad;
      },
      WithoutGil());

  module.attr("cuda_architectures") = FOCAL_CUDA_ARCHITECTURES;
#ifdef FOCAL_WITH_CUDA
  module.def("probe_cuda", &cuda::probe);
  module.def(
      "run_cuda",
      [](const Arguments& args, int device, uintptr_t stream, int threads, int max_blocks,
         uintptr_t partials) {
        cuda::run(args, {device, reinterpret_cast<void*>(stream), threads, max_blocks,
                         reinterpret_cast<double*>(partials)});
      },
      WithoutGil());
#endif
}
