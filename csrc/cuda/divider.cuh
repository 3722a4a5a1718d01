// Division by a number known at launch, as a multiply and a shift.
#pragma once

#include "platform.cuh"

namespace focal::cuda {

// Exact for dividends whose top bit is clear.
template <class Unsigned>
struct Divider {
  Unsigned multiplier;
  int shift;

  static Divider by(uint64_t divisor) {
    if (divisor == 0) return {};  // an empty input, where nothing is divided
    int shift = 0;
    while (uint64_t{1} << shift < divisor) ++shift;
    const __uint128_t power = __uint128_t{1} << (8 * sizeof(Unsigned) - 1 + shift);
    return {Unsigned((power + divisor - 1) / divisor), shift};
  }

  FOCAL_DEVICE Unsigned operator()(Unsigned dividend) const {
    if constexpr (sizeof(Unsigned) == 4) {
      return __umulhi(2 * dividend, multiplier) >> shift;
    } else {
      return __umul64hi(2 * dividend, multiplier) >> shift;
    }
  }
};

}  // namespace focal::cuda
