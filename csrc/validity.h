// What counts as a label, a target or a score. Kernels check as they read.
#pragma once

#include "numbers.h"

namespace focal {

template <class Real>
FOCAL_INLINE Real not_a_number() {
  return bit_cast<Real>(~BitsOf<Real>(0) >> 1);
}

FOCAL_INLINE bool is_class(const Arguments& args, int64_t label) {
  return uint64_t(label) < uint64_t(args.middle);
}

// One integer comparison clears the usual target. NaN and -0 fail it, and need a closer look.
template <class Real>
FOCAL_INLINE bool surely_in_range(BitsOf<Real> target_bits) {
  return target_bits <= bit_cast<BitsOf<Real>>(Real(1));
}

// Interpolated masks and IoUs overshoot a little; more than this is a mistake. NaN passes.
template <class Real>
FOCAL_INLINE bool out_of_range(Real target) {
  return (target < Real(-0.01)) | (target > Real(1.01));
}

// Clamps to [0, 1]. A NaN stays, and a target out of range becomes one.
template <class Real>
FOCAL_INLINE Real admitted(Real target) {
  const Real clamped = target < 0 ? Real(0) : target > 1 ? Real(1) : target;
  return out_of_range(target) ? not_a_number<Real>() : clamped;
}

}  // namespace focal
