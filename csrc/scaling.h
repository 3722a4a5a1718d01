// The scalars of one launch, and whether backward has anything left to do.
#pragma once

#include <cmath>

#include "numbers.h"

namespace focal {

enum class Action { Compute, Keep, Rescale };

template <class Real>
struct Scaling {
  Record record;
  Action action;
  Real loss;
  // A gradient is (slope * first) * second. Computing it again in the two steps of a rescaled one
  // gives a second backward the bits of the first.
  Real first, second;
};

// Within this range the stored gradient has not underflowed where the final one matters.
template <class Real>
FOCAL_INLINE bool moderate(Real scale) {
  return std::fabs(scale) >= Real(0x1p-24) && std::fabs(scale) <= Real(0x1p24);
}

// A 16-bit gradient has already lost its small values, so it is never rescaled.
template <class T>
constexpr bool kRescalable = sizeof(T) >= 4;

template <class T, class Real = RealOf<T>>
FOCAL_INLINE Scaling<Real> read_scaling(const Arguments& args) {
  Record record;
  Action action = Action::Compute;
  Real upstream = 1, ratio = 1;
  if (args.stage == Stage::Forward) upstream = Real(args.expected_upstream);
  if (args.upstream.data && !args.upstream_per_logit) upstream = read<Real>(args.upstream);
  if (args.stage == Stage::Forward) {
    record = {upstream, args.divisor * (args.normalizer.data ? read<double>(args.normalizer) : 1)};
  } else {
    record = *args.record;
    const Real expected = Real(record.expected_upstream);
    const bool settle = args.stage == Stage::Settle;
    if (upstream == expected) {
      if (settle) action = Action::Keep;
    } else if (kRescalable<T> && moderate(expected) && moderate(upstream / expected)) {
      if (settle) action = Action::Rescale;
      ratio = upstream / expected;
      upstream = expected;
    }
  }
  const double inverse = 1 / record.divisor;
  return {record, action, Real(inverse), Real(upstream * inverse), ratio};
}

template <class T, class Real>
FOCAL_INLINE Real scaled_gradient(Real slope, Real first, Real second) {
  return kRescalable<T> ? slope * first * second : slope * first;
}

}  // namespace focal
