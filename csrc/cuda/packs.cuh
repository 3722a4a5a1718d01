// Loads and stores of 16 bytes of logits at a time, with scalar ones at edges and odd addresses.
#pragma once

#include <cmath>

#include "platform.cuh"

namespace focal::cuda {

template <class T>
constexpr int kPackSize = 16 / sizeof(T);

template <class T, int size>
struct Pack {
  T at[size];
};

// The logits that one thread holds at a time: `packs` runs of one pack, `stride` apart.
// `first` and `stride` are multiples of the pack size.
struct Span {
  int64_t first, stride;
  int packs;
  uint32_t present;  // bit pack * size + i: that element exists
  bool whole;        // none of the `packs` is partial
};

template <int bytes>
using Word = std::conditional_t<
    bytes >= 16, uint4,
    std::conditional_t<bytes == 8, uint2, std::conditional_t<bytes == 4, uint32_t, uint16_t>>>;

template <class T, int size>
using Words = Pack<Word<size * sizeof(T)>, (size * sizeof(T) + 15) / 16>;

FOCAL_DEVICE bool aligned(const void* data) { return uintptr_t(data) % 16 == 0; }

template <int size, class T>
FOCAL_DEVICE Words<T, size> load_words(const T* source) {
  using W = Word<size * sizeof(T)>;
  Words<T, size> words;
  FOCAL_UNROLL
  for (int i = 0; i < int(sizeof words / sizeof(W)); ++i) {
    words.at[i] = load_word<W>(reinterpret_cast<const char*>(source) + i * sizeof(W));
  }
  return words;
}

template <class Real, class T, int size>
FOCAL_DEVICE Pack<Real, size> unpack(const Words<T, size>& words) {
  Pack<Real, size> values;
  if constexpr (std::is_same_v<T, BFloat16>) {
    // One instruction each, where the plain form takes two.
    const auto pairs = bit_cast<Pack<uint32_t, size / 2>>(words);
    FOCAL_UNROLL
    for (int i = 0; i < size; ++i) {
      values.at[i] = bit_cast<float>(i % 2 ? pairs.at[i / 2] & 0xffff0000 : pairs.at[i / 2] << 16);
    }
  } else {
    const auto stored = bit_cast<Pack<T, size>>(words);
    FOCAL_UNROLL
    for (int i = 0; i < size; ++i) values.at[i] = Real(widen(stored.at[i]));
  }
  return values;
}

template <class T, class Real, int size>
FOCAL_DEVICE Pack<T, size> round_pack(const Pack<Real, size>& values) {
  Pack<T, size> stored;
  FOCAL_UNROLL
  for (int i = 0; i < size; ++i) stored.at[i] = narrow<T>(values.at[i]);
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 2) {  // the same values, at one conversion for two
    Pack<uint32_t, size / 2> pairs;
    FOCAL_UNROLL
    for (int i = 0; i < size / 2; ++i) {
      const float2 pair = {values.at[2 * i], values.at[2 * i + 1]};
      pairs.at[i] = std::is_same_v<T, Half> ? bit_cast<uint32_t>(__float22half2_rn(pair))
                                            : bit_cast<uint32_t>(__float22bfloat162_rn(pair));
    }
    stored = bit_cast<Pack<T, size>>(pairs);
  }
#endif
  return stored;
}

// Absent logits read as -inf: a negative with no loss.
template <class T>
__device__ __noinline__ uint4 gather_pack(const T* source, uint32_t present) {
  Pack<T, kPackSize<T>> logits;
  FOCAL_UNROLL
  for (int i = 0; i < kPackSize<T>; ++i) {
    logits.at[i] = present >> i & 1 ? source[i] : narrow<T>(-INFINITY);
  }
  return bit_cast<uint4>(logits);
}

// Absent values read as 0.
template <class Real, int size>
__device__ __noinline__ Pack<Real, size> gather(Array array, int64_t first, uint32_t present) {
  Pack<Real, size> values = {};
  visit(array, [&](auto* data) {
    FOCAL_UNROLL
    for (int i = 0; i < size; ++i) {
      if (present >> i & 1) values.at[i] = Real(widen(data[first + i]));
    }
  });
  return values;
}

template <class T, int size>
__device__ __noinline__ void scatter(T* destination, Words<T, size> words, uint32_t present) {
  const auto stored = bit_cast<Pack<T, size>>(words);
  FOCAL_UNROLL
  for (int i = 0; i < size; ++i) {
    if (present >> i & 1) destination[i] = stored.at[i];
  }
}

// Issues every load before the first is needed.
template <class T, int packs>
FOCAL_DEVICE void load_packs(Array array, const Span& span, uint4 (&logits)[packs]) {
  const T* source = static_cast<const T*>(array.data) + span.first;
  if (span.whole && aligned(array.data)) {
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (p < span.packs) logits[p] = load_word<uint4>(source + p * span.stride);
    }
  } else {
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      logits[p] = gather_pack(source + p * span.stride, span.present >> p * kPackSize<T>);
    }
  }
}

// Loads an array of any dtype that has one value per logit. The usual dtypes take vector loads.
template <class T, class Real, int size, int packs>
FOCAL_DEVICE void load_values(Array array, const Span& span, Pack<Real, size> (&values)[packs]) {
  const auto load_as = [&](auto* data) {
    using Stored = std::decay_t<decltype(*data)>;
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (p >= span.packs) break;
      values[p] = unpack<Real, Stored, size>(load_words<size>(data + span.first + p * span.stride));
    }
  };
  if (span.whole && aligned(array.data)) {
    if (array.dtype == kDType<T>) return load_as(static_cast<const T*>(array.data));
    if (array.dtype == kDType<Real>) return load_as(static_cast<const Real*>(array.data));
    if (array.dtype == DType::UInt8) return load_as(static_cast<const uint8_t*>(array.data));
    if (array.dtype == DType::Bool) return load_as(static_cast<const Bool*>(array.data));
  }
  FOCAL_UNROLL
  for (int p = 0; p < packs; ++p) {
    values[p] = gather<Real, size>(array, span.first + p * span.stride, span.present >> p * size);
  }
}

// Outputs are whole allocations, so always aligned.
template <class T, class Real, int size>
FOCAL_DEVICE void store_pack(Array array, const Span& span, int p, const Pack<Real, size>& values) {
  T* destination = static_cast<T*>(array.data) + span.first + p * span.stride;
  const auto words = bit_cast<Words<T, size>>(round_pack<T>(values));
  if (!span.whole) return scatter<T, size>(destination, words, span.present >> p * size);
  FOCAL_UNROLL
  for (int i = 0; i < size / kPackSize<T>; ++i)
    store_word(destination + i * kPackSize<T>, words.at[i]);
}

// A lane's share of the tile that its warp takes from a flat array: adjacent lanes, adjacent packs.
template <int size, int packs>
FOCAL_DEVICE Span tile_span(int64_t begin, int tile_size) {
  Span span = {begin + lane_index() * size, kWarp * size, packs, low_bits(packs * size), true};
  if (tile_size < kWarp * packs * size) {
    span.whole = false;
    span.present = 0;
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      const int left = tile_size - (p * kWarp + lane_index()) * size;
      span.present |= low_bits(left < 0 ? 0 : left < size ? left : size) << p * size;
    }
  }
  return span;
}

}  // namespace focal::cuda
