// The CUDA backend's entry points. They never allocate or synchronise, and throw on an error.
#pragma once

#include "../arguments.h"

namespace focal::cuda {

constexpr int kMaxThreads = 256;

struct Placement {
  int device;
  void* stream;
  int threads;       // per block: a multiple of 32, at most kMaxThreads
  int max_blocks;    // a block strides over the input
  double* partials;  // room for max_blocks, if a total is wanted
};

void run(const Arguments& args, const Placement& placement);

// Throws unless the driver can load the kernels on this device.
void probe(int device);

}  // namespace focal::cuda
