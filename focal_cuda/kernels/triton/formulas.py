"""csrc/formulas.h in Triton, which has the derivations. Each formula returns (loss, slope).

Only core operations appear, so that the interpreter and AMD GPUs run them too.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634074)


@triton.jit
def _finite(x: tl.tensor) -> tl.tensor:
    """Caps an infinity. Drops a NaN, which must reach the result another way."""
    largest: tl.constexpr = 1e308 if x.dtype == tl.float64 else 1e38
    return tl.where(x < largest, x, largest)


@triton.jit
def _smallest(x: tl.tensor) -> tl.tensor:
    return tl.full((), 2.0**-1022 if x.dtype == tl.float64 else 2.0**-126, x.dtype)


@triton.jit
def _logistic(x: tl.tensor, COARSE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """x > 0, sigmoid(|x|), sigmoid(-|x|), e = exp(-|x|) and log(1 + e) / e."""
    # A test of x itself would be narrowed to 16 bits and moved up, where predicates run out.
    scaled = x * LOG2_E
    e = tl.exp2(tl.abs(scaled) * -1.0)
    d = 1.0 + e
    if x.dtype == tl.float64:
        high = 1.0 / d
        # Dividing by d - 1, not by e, cancels the rounding of d.
        ratio = tl.where(d == 1.0, 1.0, tl.log(d) / (d - 1.0))
    else:
        high = tl.rsqrt(d * d)  # a division costs several instructions more
        if COARSE:
            ratio = tl.fma(tl.fma(e, 0.0431061983, -0.161362931), e, 0.309224695)
            ratio = tl.fma(ratio, e, -0.497774482)
        else:
            ratio = tl.fma(tl.fma(e, -0.00877897069, 0.0449867062), e, -0.10902302)
            ratio = tl.fma(tl.fma(ratio, e, 0.178472161), e, -0.245368689)
            ratio = tl.fma(tl.fma(ratio, e, 0.332840651), e, -0.499981791)
        ratio = tl.fma(ratio, e, 1.0)
    return scaled > 0, high, e * high, e, ratio


@triton.jit
def _sigmoid_power(x: tl.tensor, e: tl.tensor, ratio: tl.tensor, gamma: tl.tensor) -> tl.tensor:
    return tl.exp2(tl.fma(e, ratio, _finite(tl.where(x < 0, -x, 0.0))) * (gamma * -LOG2_E))


@triton.jit
def _unit_power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    normal = base >= _smallest(base)
    power = tl.exp2(exponent * tl.log2(tl.where(normal, base, 1.0)))
    return tl.where(normal, power, (exponent == 0).to(base.dtype))


@triton.jit
def _linear_part(x: tl.tensor, wrong: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.where(wrong * factor == 0, 0.0, wrong * tl.abs(x))


@triton.jit
def hard(
    x: tl.tensor,
    gamma: tl.tensor,
    slope_gamma: tl.tensor,
    SQUARE: tl.constexpr,
    COARSE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """p^gamma sp(x)"""
    up, high, low, e, ratio = _logistic(x, COARSE and SQUARE)
    p, not_p = tl.where(up, high, low), tl.where(up, low, high)
    softplus = tl.fma(e, ratio, tl.maximum(x, 0.0))
    modulator = p * p if SQUARE else _sigmoid_power(x, e, ratio, gamma)
    product = not_p * softplus
    product = tl.where(product > 0, product, 0.0)  # 0 * inf
    return modulator * softplus, modulator * tl.fma(slope_gamma, product, p)


@triton.jit
def modulated(
    x: tl.tensor, t: tl.tensor, a: tl.tensor, gamma: tl.tensor, slope_gamma: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """a p^gamma B(x, t)"""
    up, high, low, e, ratio = _logistic(x, False)
    p, not_p = tl.where(up, high, low), tl.where(up, low, high)
    factor = a * _sigmoid_power(x, e, ratio, gamma)
    entropy = tl.fma(e, ratio, _linear_part(x, tl.where(up, 1.0 - t, t), factor))
    error = tl.fma(1.0 - t, p, -t * not_p)
    return factor * entropy, factor * tl.fma(slope_gamma * not_p, _finite(entropy), error)


@triton.jit
def soft(
    x: tl.tensor,
    t: tl.tensor,
    a: tl.tensor,
    gamma: tl.tensor,
    DISTANCE: tl.constexpr,
    SQUARE: tl.constexpr,
    COARSE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """a m^gamma B(x, t), where m is t (1 - p) + (1 - t) p, or |p - t| if DISTANCE."""
    up, high, low, e, ratio = _logistic(x, COARSE)
    wrong, right = tl.where(up, 1.0 - t, t), tl.where(up, t, 1.0 - t)
    error = tl.fma(-right, low, wrong * high)
    if DISTANCE:
        m = tl.abs(error)
        direction = (error > 0).to(x.dtype) - (error < 0).to(x.dtype)
    else:
        m = tl.fma(right, low, wrong * high)
        direction = wrong - right
    factor = a * m * m if SQUARE else a * _unit_power(m, gamma)
    entropy = tl.fma(e, ratio, _linear_part(x, wrong, factor))
    if SQUARE:
        slope = a * m * tl.fma(2.0 * direction, high * low * _finite(entropy), m * error)
    else:
        relative = high * low / tl.maximum(m, _smallest(m))
        slope = factor * tl.fma(gamma * direction * relative, _finite(entropy), error)
    return factor * entropy, tl.where(up, slope, -slope)


@triton.jit
def gaussian(
    x: tl.tensor,
    t: tl.tensor,
    gamma: tl.tensor,
    beta: tl.tensor,
    SQUARE: tl.constexpr,
    COARSE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    peak = t == 1
    base = tl.where(peak, 1.0, 1.0 - t)
    loss, slope = hard(tl.where(peak, -x, x), gamma, gamma, SQUARE, COARSE)
    if SQUARE:
        a = (base * base) * (base * base)
    else:
        a = tl.maximum(_unit_power(base, beta), _smallest(base)) + 0.0 * t
    return a * loss, tl.where(peak, -a, a) * slope
