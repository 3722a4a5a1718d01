#include "cpu.h"

namespace focal::cpu {

Kernel run_baseline, run_avx2, run_avx512;

const std::vector<Build>& builds() {
  static const std::vector<Build> supported = [] {
    std::vector<Build> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      found.push_back({"avx512", run_avx512});
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", run_avx2});
    }
#endif
    found.push_back({"baseline", run_baseline});
    return found;
  }();
  return supported;
}

}  // namespace focal::cpu
