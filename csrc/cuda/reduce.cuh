// A sum in a fixed order: no atomics, so the same call gives the same bits.
#pragma once

#include "packs.cuh"

namespace focal::cuda {

// The result is valid in thread 0.
FOCAL_DEVICE double block_sum(double value) {
  double* warp_sums = block_shared<Pack<double, kMaxThreads / kWarp>>().at;
  FOCAL_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  if (lane_index() == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    FOCAL_NO_UNROLL
    for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value += warp_sums[warp];
  }
  return value;
}

}  // namespace focal::cuda
