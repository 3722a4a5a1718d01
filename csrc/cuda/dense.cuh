// One target per logit: a warp takes a flat tile of both.
#pragma once

#include "divider.cuh"
#include "evaluator.cuh"

namespace focal::cuda {

struct Dense {
  int64_t count;
  Divider<uint64_t> by_inner, by_middle;

  template <class E>
  static Dense plan(const Arguments& args, int64_t* threads) {
    const int64_t count = args.outer * args.middle * args.inner;
    *threads = (count + E::tile - 1) / E::tile * kWarp;
    return {count, Divider<uint64_t>::by(args.inner), Divider<uint64_t>::by(args.middle)};
  }

  template <class E>
  FOCAL_DEVICE void walk(E& e) const {
    using T = typename E::T;
    const uint32_t step = grid_threads() / kWarp * E::tile;
    for (int64_t begin = grid_thread() / kWarp * E::tile; begin < count; begin += step) {
      const int size = count - begin < E::tile ? int(count - begin) : E::tile;
      const Span span = tile_span<E::size, E::packs>(begin, size);
      uint4 logits[E::packs];
      typename E::Values targets[E::packs], weights[E::packs];
      load_packs<T>(e.args.logits, span, logits);
      load_values<T>(e.args.targets, span, targets);
      if constexpr (E::weighted) load_weights<E>(e.args, span, weights);
      admit(e, targets, weights);
      e.evaluate_span(span, logits, targets, 0, [&](int p) { return weights[p]; });
    }
  }

  template <class E, class Values>
  static FOCAL_DEVICE void admit(E& e, Values (&targets)[E::packs],
                                 const Values (&weights)[E::packs]) {
    using Bits = BitsOf<typename E::Real>;
    Bits highest = 0;
    FOCAL_UNROLL
    for (int n = 0; n < E::packs * E::size; ++n) {
      const Bits bits = bit_cast<Bits>(targets[n / E::size].at[n % E::size]);
      highest = bits > highest ? bits : highest;
    }
    if (surely_in_range<typename E::Real>(highest)) return;
    bool bad = false;
    FOCAL_UNROLL
    for (int n = 0; n < E::packs * E::size; ++n) {
      auto& target = targets[n / E::size].at[n % E::size];
      bad |= out_of_range(target) && (!E::weighted || weights[n / E::size].at[n % E::size] != 0);
      target = admitted(target);
    }
    if (bad) e.reject("a target is outside [0, 1]: give it weight=0 to leave it out");
  }

  template <class E, class Values>
  FOCAL_DEVICE void load_weights(const Arguments& args, const Span& span,
                                 Values (&weights)[E::packs]) const {
    if (args.weight_per_logit) return load_values<typename E::T>(args.weight, span, weights);
    const auto* data = static_cast<const typename E::Real*>(args.weight.data);
    const int64_t* strides = args.weight_strides;
    FOCAL_UNROLL
    for (int p = 0; p < E::packs; ++p) {
      if (!data) {
        FOCAL_UNROLL
        for (int n = 0; n < E::size; ++n) weights[p].at[n] = 1;
        continue;
      }
      const int64_t offset = span.first + p * span.stride, run = by_inner(offset),
                    o = by_middle(run);
      int64_t i = offset - run * args.inner, m = run - o * args.middle;
      int64_t index = o * strides[0] + m * strides[1] + i * strides[2];
      FOCAL_UNROLL
      for (int n = 0; n < E::size; ++n) {
        weights[p].at[n] = span.present >> (p * E::size + n) & 1 ? data[index] : 0;
        index += strides[2];
        if (++i < args.inner) continue;
        i = 0, index += strides[1] - args.inner * strides[2];
        if (++m == args.middle) m = 0, index += strides[0] - args.middle * strides[1];
      }
    }
  }
};

}  // namespace focal::cuda
