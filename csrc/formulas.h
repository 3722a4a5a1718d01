// Every loss and its derivative for one logit, shared by the CUDA and the CPU kernels.
// With p = sigmoid(x) and sp = softplus, B(x, t) = t sp(-x) + (1 - t) sp(x) is the cross entropy.
#pragma once

#include "elementary.h"

namespace focal {

// Loss and slope each stay in two factors: a sum takes the loss in one multiply-add, and where the
// first factors are one and the same, a weight costs one multiply.
template <class Real>
struct Term {
  Real loss_factor, loss_rest, slope_factor, slope_rest;

  FOCAL_INLINE Real loss() const { return loss_factor * loss_rest; }
  FOCAL_INLINE Real slope() const { return slope_factor * slope_rest; }

  FOCAL_INLINE Term times(Real weight) const {
    return {loss_factor * weight, loss_rest, slope_factor * weight, slope_rest};
  }

  // The term of -x, as a function of x.
  FOCAL_INLINE Term mirrored(bool mirror = true) const {
    return {loss_factor, loss_rest, slope_factor, mirror ? -slope_rest : slope_rest};
  }
};

// The sigmoid at +|x| and -|x|, from which every formula picks without a subtraction.
template <class Real, Precision precision>
struct Logistic {
  Real e, high, low, ratio;

  FOCAL_INLINE explicit Logistic(Real x)
      : e(exp2_negative(std::fabs(x) * Real(-kLog2E))),
        high(reciprocal(1 + e)),
        low(e * high),
        ratio(log1p_ratio<precision>(e)) {}

  // sp(-|x|) + linear
  FOCAL_INLINE Real tail_plus(Real linear) const { return mad(e, ratio, linear); }

  // sigmoid(x)^gamma through its logarithm, which stays in range when the sigmoid underflows.
  FOCAL_INLINE Real power(Real x, Real gamma) const {
    const Real below = at_most(at_least(-x, Real(0)), Limits<Real>::largest);
    return exp2_negative(tail_plus(below) * (gamma * Real(-kLog2E)));
  }

  // B(x, t) for a term that `factor` multiplies, where `wrong` is the share of the target on the
  // other side of x. The select turns 0 * inf into its limit, 0.
  FOCAL_INLINE Real cross_entropy(Real x, Real wrong, Real factor) const {
    return tail_plus(wrong * factor == 0 ? Real(0) : wrong * std::fabs(x));
  }
};

// The gammas that need no general power.
enum class Gamma { Zero, Two, Any };

// a p^gamma B(x, t): a smoothed negative, and with -x a positive.
template <class Real>
FOCAL_INLINE Term<Real> modulated(Real x, Real t, Real a, Real gamma, Real slope_gamma) {
  const Logistic<Real, Precision::Fine> s(x);
  const bool up = x > 0;
  const Real p = up ? s.high : s.low, not_p = up ? s.low : s.high;
  const Real factor = a * s.power(x, gamma);
  const Real entropy = s.cross_entropy(x, up ? 1 - t : t, factor);
  const Real error = mad(1 - t, p, -t * not_p);
  const Real finite_entropy = at_most(entropy, Limits<Real>::largest);
  return {factor, entropy, factor, mad(slope_gamma * not_p, finite_entropy, error)};
}

// a m^gamma B(x, t) for a soft target. m is t (1 - p) + (1 - t) p, or |p - t| if `distance`.
// Derivatives are taken along |x|, and the sign is put back at the end.
template <Precision precision, Gamma kind, bool distance, class Real>
FOCAL_INLINE Term<Real> soft(Real x, Real t, Real a, Real gamma) {
  const Logistic<Real, precision> s(x);
  const bool up = x > 0;
  const Real wrong = up ? 1 - t : t, right = up ? t : 1 - t;
  const Real missed = wrong * s.high;
  const Real error = mad(-right, s.low, missed);
  const Real m = distance ? std::fabs(error) : mad(right, s.low, missed);
  // dm = direction * high * low
  const Real direction = distance ? Real(error > 0) - Real(error < 0) : wrong - right;
  if constexpr (kind == Gamma::Zero) {
    return Term<Real>{a, s.cross_entropy(x, wrong, a), a, error}.mirrored(!up);
  } else if constexpr (kind == Gamma::Two) {
    const Real am = a * m, entropy = s.cross_entropy(x, wrong, am * m);
    const Real rest = mad(2 * direction, unit_product(s.high * s.low, entropy), m * error);
    return Term<Real>{am * m, entropy, am, rest}.mirrored(!up);
  } else {
    const Real factor = a * unit_power<precision>(m, gamma),
               entropy = s.cross_entropy(x, wrong, factor);
    const Real relative = s.high * s.low * reciprocal(at_least(m, Limits<Real>::smallest));
    const Real rest =
        mad(gamma * direction * relative, at_most(entropy, Limits<Real>::largest), error);
    return Term<Real>{factor, entropy, factor, rest}.mirrored(!up);
  }
}

// p^gamma sp(x), the hot formula.
template <Precision precision, Gamma kind, class Real>
FOCAL_INLINE Term<Real> hard(Real x, Real gamma, Real slope_gamma) {
  // A general power multiplies the error of the logarithm by gamma.
  const Logistic<Real, kind == Gamma::Any ? Precision::Fine : precision> s(x);
  const bool up = x > 0;
  const Real p = up ? s.high : s.low, not_p = up ? s.low : s.high;
  const Real softplus = s.tail_plus(at_least(x, Real(0)));
  if (kind == Gamma::Zero) return {1, softplus, 1, p};
  const Real modulator = kind == Gamma::Two ? p * p : s.power(x, gamma);
  return {modulator, softplus, modulator, mad(slope_gamma, unit_product(not_p, softplus), p)};
}

// What a kernel evaluates at every logit. With labels that is the negative's formula.
enum class Formula {
  HardPlain,
  HardSquare,
  HardPower,
  Smoothed,
  SoftPlain,
  SoftSquare,
  SoftPower,
  GaussianSquare,
  GaussianPower
};

FOCAL_INLINE constexpr bool takes_targets(Formula formula) { return formula >= Formula::SoftPlain; }

FOCAL_INLINE constexpr Gamma gamma_of(Formula formula) {
  if (formula == Formula::HardPlain || formula == Formula::SoftPlain) return Gamma::Zero;
  const bool square = formula == Formula::HardSquare || formula == Formula::SoftSquare ||
                      formula == Formula::GaussianSquare;
  return square ? Gamma::Two : Gamma::Any;
}

FOCAL_INLINE Formula choose_formula(const Arguments& args) {
  using F = Formula;
  const Coefficients<double>& c = args.coefficients;
  const bool plain = c.gamma == 0, square = c.gamma == 2;
  if (args.loss == Loss::DenseFocal)
    return plain ? F::SoftPlain : square ? F::SoftSquare : F::SoftPower;
  if (args.loss == Loss::Gaussian)
    return square && c.beta == 4 ? F::GaussianSquare : F::GaussianPower;
  // A weight of 0 cannot be factored out of an infinite loss.
  if (c.smoothing != 0 || c.negative_weight == 0) return F::Smoothed;
  return plain ? F::HardPlain : square ? F::HardSquare : F::HardPower;
}

// The constant that `evaluate` leaves out, for the kernel to fold into its scales.
template <Formula formula, class Real>
FOCAL_INLINE Real left_out_factor(const Coefficients<Real>& c) {
  return formula <= Formula::HardPower ? c.negative_weight : 1;
}

template <Formula formula, Precision precision, class Real>
FOCAL_INLINE Term<Real> evaluate(const Coefficients<Real>& c, Real x, Real t) {
  constexpr Gamma kind = gamma_of(formula);
  if constexpr (formula <= Formula::HardPower) {
    return hard<precision, kind>(x, c.gamma, c.slope_gamma);
  } else if constexpr (formula == Formula::Smoothed) {
    return modulated(x, c.smoothing, c.negative_weight, c.gamma, c.slope_gamma);
  } else if constexpr (formula <= Formula::SoftPower) {
    const Real a = mad(c.positive_weight, t, c.negative_weight * (1 - t));
    return soft<precision, kind, false>(x, t, a, c.gamma);
  } else {
    const bool peak = t == 1;
    const Real z = peak ? -x : x, base = peak ? 1 : 1 - t;
    const Term<Real> term = hard<precision, kind>(z, c.gamma, c.gamma);
    // The floor keeps an infinite loss infinite, and the last term brings a NaN target back.
    const Real a =
        kind == Gamma::Two
            ? (base * base) * (base * base)
            : at_least(unit_power<precision>(base, c.beta), Limits<Real>::smallest) + 0 * t;
    return term.times(a).mirrored(peak);
  }
}

// The formula at an anchor's labelled class.
template <Loss loss, class Real>
FOCAL_INLINE Term<Real> evaluate_positive(const Coefficients<Real>& c, Real x, Real score) {
  if constexpr (loss == Loss::Quality) {
    return soft<Precision::Fine, Gamma::Any, true>(x, score, Real(1), c.gamma);
  } else if constexpr (loss == Loss::Varifocal) {
    return modulated(x, score, score, Real(0), Real(0));
  } else {
    return modulated(-x, c.smoothing, c.positive_weight, c.gamma, c.gamma).mirrored();
  }
}

// Calls `use` with the label loss as a compile-time constant.
template <class Use>
FOCAL_INLINE void visit_label_loss(Loss loss, Use use) {
  if (loss == Loss::Quality) return use(std::integral_constant<Loss, Loss::Quality>{});
  if (loss == Loss::Varifocal) return use(std::integral_constant<Loss, Loss::Varifocal>{});
  return use(std::integral_constant<Loss, Loss::Focal>{});
}

template <class Real>
FOCAL_INLINE Coefficients<Real> rounded(const Coefficients<double>& c) {
  return {Real(c.positive_weight), Real(c.negative_weight), Real(c.gamma),
          Real(c.slope_gamma),     Real(c.smoothing),       Real(c.beta)};
}

}  // namespace focal
