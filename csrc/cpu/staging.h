// A block is staged as Real in the L1 cache, so the arithmetic is compiled for two types only.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <algorithm>

#include "../numbers.h"

namespace focal::cpu {
namespace {

constexpr int kBlock = 1024;

struct Block {
  int64_t begin;
  int size;
};

// The block's values as Real: in place if they are stored so, else converted into `buffer`.
template <class Real>
const Real* stage_in(Array array, Block block, Real* buffer) {
  const Real* staged = buffer;
  visit(array, [&](auto* data) {
    using T = std::decay_t<decltype(*data)>;
    const T* source = data + block.begin;
    if constexpr (std::is_same_v<T, Real>) {
      staged = source;
    } else {
      int done = 0;
#ifdef __F16C__
      if constexpr (std::is_same_v<T, Half> && std::is_same_v<Real, float>) {
        for (; done + 8 <= block.size; done += 8) {
          const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done));
          _mm256_storeu_ps(buffer + done, _mm256_cvtph_ps(halves));
        }
      }
#endif
      for (int i = done; i < block.size; ++i) buffer[i] = Real(widen(source[i]));
    }
  });
  return staged;
}

// Where to compute the block's results: in place if the array holds Real, else in `buffer`.
template <class Real>
Real* staging_for(Array array, Block block, Real* buffer) {
  const bool direct = array.data && array.dtype >= DType::Float32;
  return direct ? static_cast<Real*>(array.data) + block.begin : buffer;
}

// Rounds what `staging_for` sent to the buffer into the array.
template <class Real>
void stage_out(Array array, Block block, const Real* staged) {
  if constexpr (std::is_same_v<Real, float>) {
    if (!array.data || array.dtype >= DType::Float32) return;
    uint16_t* bits = static_cast<uint16_t*>(array.data) + block.begin;
    if (array.dtype == DType::BFloat16) {
      for (int i = 0; i < block.size; ++i) bits[i] = narrow<BFloat16>(staged[i]).bits;
      return;
    }
    int done = 0;
#ifdef __F16C__
    for (; done + 8 <= block.size; done += 8) {
      const __m128i halves =
          _mm256_cvtps_ph(_mm256_loadu_ps(staged + done), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(bits + done), halves);
    }
#endif
    for (int i = done; i < block.size; ++i) bits[i] = narrow<Half>(staged[i]).bits;
  }
}

// Splits the block where the innermost axis of [outer, middle, inner] starts again, and calls
// `use(position in the block, length, outer index, middle index, inner index)` for each run.
template <class Use>
void for_each_run(int64_t middle, int64_t inner, Block block, Use use) {
  int64_t i = block.begin % inner, m = block.begin / inner % middle,
          o = block.begin / inner / middle;
  for (int at = 0; at < block.size; i = 0) {
    const int length = int(std::min<int64_t>(inner - i, block.size - at));
    use(at, length, o, m, i);
    at += length;
    if (++m == middle) m = 0, ++o;
  }
}

// Writes the block's values of an array that broadcasts over [outer, middle, inner].
template <class Real>
void stage_broadcast(const Arguments& args, Array array, const int64_t (&strides)[3], Block block,
                     Real* buffer) {
  // Rows have no inner axis: take the class axis as the innermost, for longer runs.
  const bool rows = args.inner == 1;
  const int64_t outer_stride = rows ? 0 : strides[0];
  const int64_t middle_stride = strides[rows ? 0 : 1], inner_stride = strides[rows ? 1 : 2];
  for_each_run(rows ? args.outer : args.middle, rows ? args.middle : args.inner, block,
               [&](int at, int length, int64_t o, int64_t m, int64_t i) {
                 const Real* source = static_cast<const Real*>(array.data) + o * outer_stride +
                                      m * middle_stride + i * inner_stride;
                 if (length > 8) {
                   if (inner_stride)
                     std::copy_n(source, length, buffer + at);
                   else
                     std::fill_n(buffer + at, length, *source);
                 } else {
                   // Fixed-size, so no loop: the buffers have room for the overshoot.
                   for (int j = 0; j < 8; ++j)
                     buffer[at + j] = source[j < length ? j * inner_stride : 0];
                 }
               });
}

}  // namespace
}  // namespace focal::cpu
