// What a thread does with the logits it holds: evaluate, weigh, add up and store.
#pragma once

#include "../formulas.h"
#include "../scaling.h"
#include "../validity.h"
#include "packs.cuh"

namespace focal::cuda {

// What a kernel can do beyond an unweighted, reduced loss. Each level includes the one before.
enum class Extras { None, Weights, PerLogit };

template <class T_, Formula formula_, Extras extras_>
struct Evaluator {
  using T = T_;
  using Real = RealOf<T>;
  static constexpr Formula formula = formula_;
  static constexpr Extras extras = extras_;
  static constexpr bool weighted = extras != Extras::None;
  static constexpr int size = kPackSize<T>;
  // Dense targets double the loads in flight by themselves.
  static constexpr int packs = takes_targets(formula) || extras == Extras::PerLogit ? 2 : 4;
  static constexpr int tile = kWarp * packs * size;
  // Per-logit losses may be wanted in fp32.
  static constexpr Precision precision =
      sizeof(T) == 2 && extras != Extras::PerLogit ? Precision::Coarse : Precision::Fine;
  using Values = Pack<Real, size>;

  const Arguments& args;
  const Coefficients<Real>& coefficients;
  const Scaling<Real> scaling;
  double sum = 0;

  // Evaluates the hot formula. Logits with a bit in `skip` give 0. `targets` is null with labels,
  // and `weigh(p)` gives a pack's weights.
  template <class Weigh>
  FOCAL_DEVICE void evaluate_span(const Span& span, const uint4 (&logits)[packs],
                                  const Values* targets, uint32_t skip, Weigh weigh) {
    const Real factor = left_out_factor<formula>(coefficients);
    const Real first = scaling.first * factor;
    Values upstream[packs];
    if (per_logit_upstream()) load_values<T>(args.upstream, span, upstream);
    Real span_sum = 0;
    FOCAL_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (p >= span.packs) break;
      const Values x = unpack<Real, T, size>({logits[p]});
      Values weights, losses, gradient;
      if constexpr (weighted) weights = weigh(p);
      FOCAL_UNROLL
      for (int i = 0; i < size; ++i) {
        const Real target = takes_targets(formula) ? targets[p].at[i] : 0;
        Term<Real> term = evaluate<formula, precision>(coefficients, x.at[i], target);
        if (weighted) term = term.times(weights.at[i]);
        const bool keep = !(skip >> (p * size + i) & 1) && (!weighted || weights.at[i] != 0);
        const Real slope = per_logit_upstream() ? term.slope() * upstream[p].at[i] : term.slope();
        const Real added = pinned(mad(term.loss_factor, term.loss_rest, span_sum));
        const Real scaled = pinned(scaled_gradient<T>(slope, first, scaling.second));
        span_sum = keep ? added : span_sum;
        losses.at[i] = keep ? term.loss() * (scaling.loss * factor) : 0;
        gradient.at[i] = keep ? scaled : 0;
      }
      if (args.gradient.data) store_pack<T>(args.gradient, span, p, gradient);
      if (!per_logit_losses()) continue;
      if (wide_losses())
        store_pack<Real>(args.losses, span, p, losses);
      else
        store_pack<T>(args.losses, span, p, losses);
    }
    sum += span_sum * factor;
  }

  // Evaluates a positive that `evaluate_span` skipped. The thread that stored the 0 overwrites it,
  // so no barrier is needed.
  FOCAL_DEVICE void evaluate_labelled(int64_t offset, int64_t anchor, int64_t label) {
    const Real weight = anchor_weight(anchor) * class_weight(label);
    if (weight == 0) return;
    const Real x = widen(static_cast<const T*>(args.logits.data)[offset]);
    const Real score = args.scores.data ? static_cast<const Real*>(args.scores.data)[anchor] : 0;
    if (out_of_range(score)) reject("a score is outside [0, 1]");
    Term<Real> term;
    visit_label_loss(args.loss, [&](auto loss) {
      term = evaluate_positive<decltype(loss)::value>(coefficients, x, admitted(score));
    });
    sum += term.loss() * weight;
    const Real slope =
        term.slope() * (per_logit_upstream() ? read<Real>(args.upstream, offset) : 1);
    if (args.gradient.data) {
      static_cast<T*>(args.gradient.data)[offset] =
          narrow<T>(scaled_gradient<T>(slope, scaling.first * weight, scaling.second));
    }
    if (per_logit_losses()) {
      const Real loss = term.loss() * weight * scaling.loss;
      if (wide_losses())
        static_cast<Real*>(args.losses.data)[offset] = loss;
      else
        static_cast<T*>(args.losses.data)[offset] = narrow<T>(loss);
    }
  }

  // For a label that is neither a class nor the background.
  FOCAL_DEVICE void check_ignored(int64_t label, int64_t anchor) {
    if (label != args.ignore && anchor_weight(anchor) != 0) {
      reject(
          "a label is no class: name it with background_index= or ignore_index=, or give it "
          "weight=0");
    }
  }

  FOCAL_DEVICE void reject(const char* message) {
    sum = not_a_number<double>();
    fail(message);
  }

  FOCAL_DEVICE Real anchor_weight(int64_t anchor) const {
    return weighted && args.weight.data ? static_cast<const Real*>(args.weight.data)[anchor] : 1;
  }

  FOCAL_DEVICE Real class_weight(int64_t label) const {
    const Real* weights = static_cast<const Real*>(args.class_weight.data);
    return weighted && weights ? weights[label] : 1;
  }

  FOCAL_DEVICE bool per_logit_upstream() const {
    return extras == Extras::PerLogit && args.upstream_per_logit;
  }
  FOCAL_DEVICE bool per_logit_losses() const {
    return extras == Extras::PerLogit && args.losses.data;
  }
  FOCAL_DEVICE bool wide_losses() const {
    return sizeof(T) == 2 && args.losses.dtype == DType::Float32;
  }
};

}  // namespace focal::cuda
