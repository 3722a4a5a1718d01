// The storage types, and conversion between them and the types that the arithmetic uses.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "arguments.h"

// Always inlined: the CPU source is compiled once per instruction set, and the linker must never
// get to choose between the copies.
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define FOCAL_INLINE __host__ __device__ __forceinline__
#define FOCAL_UNROLL _Pragma("unroll")
#define FOCAL_NO_UNROLL _Pragma("unroll 1")
#else
#define FOCAL_INLINE inline __attribute__((always_inline))
#define FOCAL_UNROLL
#define FOCAL_NO_UNROLL
#endif

namespace focal {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
// Any byte but 0 is true: a mask from PIL holds 255.
struct Bool {
  uint8_t bits;
};

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
constexpr DType kDType = std::is_same_v<T, Half>       ? DType::Float16
                         : std::is_same_v<T, BFloat16> ? DType::BFloat16
                         : std::is_same_v<T, float>    ? DType::Float32
                                                       : DType::Float64;

template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;

template <class To, class From>
FOCAL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
FOCAL_INLINE T widen(T value) {
  return value;
}

FOCAL_INLINE float widen(Bool value) { return value.bits != 0; }

FOCAL_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

FOCAL_INLINE float widen(Half value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t magnitude = value.bits & 0x7fffu;
  const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
  const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  return bit_cast<float>((magnitude < 0x400 ? subnormal : rebiased) | (value.bits & 0x8000u) << 16);
#endif
}

// Rounds to nearest, ties to even.
template <class T, class Real>
FOCAL_INLINE T narrow(Real value) {
  if constexpr (std::is_same_v<T, Half>) {
#ifdef __CUDA_ARCH__
    return {__half_as_ushort(__float2half_rn(value))};
#else
    const uint32_t bits = bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    // The last place of 0.5f is fp16's smallest step, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) & 0x7ff;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < 113u << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return {uint16_t((magnitude > 0x7f800000 ? 0x7e00 : finite) | (bits >> 16 & 0x8000))};
#endif
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef __CUDA_ARCH__
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
    const uint32_t bits = bit_cast<uint32_t>(value);
    return {uint16_t((value != value ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  } else {
    return T(value);
  }
}

// Calls `use` with the array's data as a typed pointer.
template <class Use>
FOCAL_INLINE void visit(Array array, Use use) {
  switch (array.dtype) {
    case DType::Float16: return use(static_cast<const Half*>(array.data));
    case DType::BFloat16: return use(static_cast<const BFloat16*>(array.data));
    case DType::Float32: return use(static_cast<const float*>(array.data));
    case DType::Float64: return use(static_cast<const double*>(array.data));
    case DType::UInt8: return use(static_cast<const uint8_t*>(array.data));
    case DType::Int8: return use(static_cast<const int8_t*>(array.data));
    case DType::Int16: return use(static_cast<const int16_t*>(array.data));
    case DType::Int32: return use(static_cast<const int32_t*>(array.data));
    case DType::Int64: return use(static_cast<const int64_t*>(array.data));
    case DType::Bool: return use(static_cast<const Bool*>(array.data));
  }
}

template <class Use>
FOCAL_INLINE void visit_labels(Array labels, Use use) {
  if (labels.dtype == DType::Int64) return use(static_cast<const int64_t*>(labels.data));
  return use(static_cast<const int32_t*>(labels.data));
}

FOCAL_INLINE int64_t read_label(Array labels, int64_t anchor) {
  int64_t label = 0;
  visit_labels(labels, [&](auto* data) { label = data[anchor]; });
  return label;
}

template <class Real>
FOCAL_INLINE Real read(Array array, int64_t index = 0) {
  Real value = 0;
  visit(array, [&](auto* data) { value = Real(widen(data[index])); });
  return value;
}

}  // namespace focal
