// Launches the loss kernel and, for a reduced loss, the one block that adds up its partial sums.
#include <stdexcept>
#include <string>

#include "reduce.cuh"

namespace focal::cuda {

// Defined in kernel.cuh. Returns the number of blocks.
template <class T>
int launch_for(const Arguments& args, const Placement& placement);

namespace {

struct Total {
  const double* partials;
  int count;
  const Record* record;
  Array total;
};

__global__ void focal_total_kernel(const Total parameters) {
  double sum = 0;
  for (int i = threadIdx.x; i < parameters.count; i += blockDim.x) sum += parameters.partials[i];
  sum = block_sum(sum);
  if (threadIdx.x != 0) return;
  sum /= parameters.record->divisor;
  if (parameters.total.dtype == DType::Float64)
    *static_cast<double*>(parameters.total.data) = sum;
  else
    *static_cast<float*>(parameters.total.data) = float(sum);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // so that a later call is not blamed for it
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
}

int launch_loss(const Arguments& args, const Placement& placement) {
  switch (args.logits.dtype) {
    case DType::Float16: return launch_for<Half>(args, placement);
    case DType::BFloat16: return launch_for<BFloat16>(args, placement);
    case DType::Float32: return launch_for<float>(args, placement);
    default: return launch_for<double>(args, placement);
  }
}

}  // namespace

void run(const Arguments& args, const Placement& placement) {
  check(cudaSetDevice(placement.device));  // this runtime is linked statically, and is not torch's
  const int blocks = launch_loss(args, placement);
  check(cudaGetLastError());
  if (!args.total.data) return;
  launch(focal_total_kernel, 1, kMaxThreads, placement.stream,
         {placement.partials, blocks, args.record, args.total});
  check(cudaGetLastError());
}

void probe(int device) {
  check(cudaSetDevice(device));
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, focal_total_kernel));
}

}  // namespace focal::cuda
