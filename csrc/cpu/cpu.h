// The CPU kernel, compiled once per instruction set.
#pragma once

#include <string>
#include <vector>

#include "../arguments.h"

namespace focal::cpu {

constexpr int64_t kAllValid = INT64_MAX;

// Returns the index of the first bad label, score or target, or kAllValid.
using Kernel = int64_t(const Arguments& args, int threads);

struct Build {
  std::string instruction_set;
  Kernel* kernel;
};

// The builds that this processor can run, fastest first.
const std::vector<Build>& builds();

}  // namespace focal::cpu
