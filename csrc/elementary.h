// exp2, log2, log1p and the reciprocal, branch-free so that they vectorise on the host.
// Contraction is off in every build: `mad` is the only fused operation, which keeps the bits of a
// gradient the same in whichever loop computes it.
#pragma once

#include <cmath>

#include "numbers.h"

namespace focal {

// Coarse is enough for a result that is rounded to 16 bits.
enum class Precision { Coarse, Fine };

template <class Real>
struct Limits {
  static constexpr bool wide = sizeof(Real) == 8;
  static constexpr int mantissa_bits = wide ? 52 : 23;
  static constexpr int bias = wide ? 1023 : 127;
  static constexpr Real smallest = Real(wide ? 0x1p-1022 : 0x1p-126);
  static constexpr Real largest = Real(wide ? 0x1p1023 : 0x1p127);
};

constexpr double kLog2E = 1.4426950408889634074;
constexpr double kLn2 = 0.69314718055994530942;

#if defined(__CUDA_ARCH__) || defined(FOCAL_EMULATED)
constexpr bool kHasApproximations = true;
#else
constexpr bool kHasApproximations = false;
#endif

// The GPU's special-function instructions. The emulator defines them with their worst error.
#ifdef __CUDA_ARCH__
#define FOCAL_APPROXIMATION(name, instruction)                     \
  __device__ __forceinline__ float name(float x) {                 \
    float y;                                                       \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); \
    return y;                                                      \
  }
#else
#define FOCAL_APPROXIMATION(name, instruction) float name(float x);
#endif
FOCAL_APPROXIMATION(approximate_exp2, "ex2")        // 2 ulp
FOCAL_APPROXIMATION(approximate_reciprocal, "rcp")  // 1 ulp
FOCAL_APPROXIMATION(approximate_log2, "lg2")        // 2^-22: absolute near 1, else relative

template <class Real>
FOCAL_INLINE Real mad(Real a, Real b, Real c) {
#if defined(__CUDA_ARCH__) || defined(FOCAL_EMULATED) || defined(__FP_FAST_FMA) || defined(__FMA__)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// These three may drop a NaN: use them only where it reaches the result another way.
template <class Real>
FOCAL_INLINE Real at_least(Real x, Real low) {
#ifdef __CUDA_ARCH__
  return fmax(x, low);
#else
  return x > low ? x : low;
#endif
}

template <class Real>
FOCAL_INLINE Real at_most(Real x, Real high) {
#ifdef __CUDA_ARCH__
  return fmin(x, high);
#else
  return x < high ? x : high;
#endif
}

// a * b for a product in [0, 1], with 0 * inf taken as 0. The GPU does this in the multiply.
template <class Real>
FOCAL_INLINE Real unit_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (!Limits<Real>::wide) return __saturatef(a * b);
#endif
  return at_least(a * b, Real(0));
}

template <class Real, class... Rest>
FOCAL_INLINE Real polynomial(Real x, Real constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return mad(polynomial(x, rest...), x, constant);
  }
}

template <class Real>
FOCAL_INLINE Real reciprocal(Real x) {
  if constexpr (kHasApproximations && !Limits<Real>::wide) {
    return approximate_reciprocal(x);
  } else {
    return 1 / x;
  }
}

// 2^x for x <= 0. Keeps NaN, and gives 0 below the normal range.
template <class Real>
FOCAL_INLINE Real exp2_negative(Real x) {
  using L = Limits<Real>;
  if constexpr (kHasApproximations && !L::wide) {
    return approximate_exp2(x);
  } else {
    // Adding `shift` rounds x to an integer and leaves it, biased, in the low bits.
    constexpr Real shift = Real(3ull << (L::mantissa_bits - 1)) + L::bias;
    x = Real(-L::bias) > x ? Real(-L::bias) : x;
    const Real shifted = x + shift;
    const Real fraction = x - (shifted - shift);
    const Real power = bit_cast<Real>(bit_cast<BitsOf<Real>>(shifted) << L::mantissa_bits);
    if constexpr (L::wide) {
      return power * polynomial(fraction * kLn2, 1.0, 1.0, 1 / 2.0, 1 / 6.0, 1 / 24.0, 1 / 120.0,
                                1 / 720.0, 1 / 5040.0, 1 / 40320.0, 1 / 362880.0, 1 / 3628800.0,
                                1 / 39916800.0, 1 / 479001600.0);
    } else {  // minimax on [-1/2, 1/2]: 1.1e-7
      return power * polynomial(fraction, 1.0f, 0.693147004f, 0.240222424f, 0.0555073358f,
                                0.00967151299f, 0.00132647308f);
    }
  }
}

// log(1 + e) / e on [0, 1]. Exact at 0, so the far tail keeps its relative accuracy.
template <Precision precision, class Real>
FOCAL_INLINE Real log1p_ratio(Real e) {
  if constexpr (Limits<Real>::wide) {  // log(1 + e) = 2 atanh(e / (2 + e))
    const Real r = 1 / (2 + e), s = e * r;
    return 2 * r *
           polynomial(s * s, 1.0, 1 / 3.0, 1 / 5.0, 1 / 7.0, 1 / 9.0, 1 / 11.0, 1 / 13.0, 1 / 15.0,
                      1 / 17.0, 1 / 19.0, 1 / 21.0, 1 / 23.0, 1 / 25.0, 1 / 27.0, 1 / 29.0);
  } else if constexpr (precision == Precision::Coarse) {  // minimax: 6.7e-5
    return polynomial(e, 1.0f, -0.497774482f, 0.309224695f, -0.161362931f, 0.0431061983f);
  } else {  // minimax: 2.4e-7
    return polynomial(e, 1.0f, -0.499981791f, 0.332840651f, -0.245368689f, 0.178472161f,
                      -0.10902302f, 0.0449867062f, -0.00877897069f);
  }
}

// log2(x) for a normal positive x, with a small absolute error.
template <Precision precision, class Real>
FOCAL_INLINE Real log2_normal(Real x) {
  using L = Limits<Real>;
  using Bits = BitsOf<Real>;
  if constexpr (kHasApproximations && precision == Precision::Coarse) {
    return approximate_log2(x);
  } else {
    constexpr Real whole = Real(1ull << L::mantissa_bits);
    const Bits bits = bit_cast<Bits>(x), mantissa = bits & (Bits(whole) - 1);
    const Real exponent =
        bit_cast<Real>(bits >> L::mantissa_bits | bit_cast<Bits>(Real(whole))) - (whole + L::bias);
    const Real e = bit_cast<Real>(mantissa | bit_cast<Bits>(Real(1))) - 1;
    return mad(e * Real(kLog2E), log1p_ratio<Precision::Fine>(e), exponent);
  }
}

// base^exponent for a base in [0, 1], with 0^0 = 1. Drops a NaN.
template <Precision precision, class Real>
FOCAL_INLINE Real unit_power(Real base, Real exponent) {
  const Real power = exp2_negative(exponent * log2_normal<precision>(base));
  return base >= Limits<Real>::smallest ? power : Real(exponent == 0);
}

}  // namespace focal
