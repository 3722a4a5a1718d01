"""The formulas in plain PyTorch, written so that autograd's derivatives are accurate as well.

A `where` cannot undo a NaN in the branch that it drops, so each also guards that branch's input.
"""

import torch
from torch import Tensor

from .problem import DENSE_FOCAL, QUALITY, VARIFOCAL, Coefficients, Scalar

_SATURATED = 800.0  # exp(-800) is 0 in every dtype


class _Logistic:
    """The sigmoid at +|x| and -|x|, from which every formula picks without a subtraction."""

    def __init__(self, x: Tensor) -> None:
        self.up = x > 0
        self.size = torch.where(self.up, x, -x)  # abs() would have no slope at 0
        self.e = torch.exp(-torch.where(self.size > _SATURATED, _SATURATED, self.size))
        self.tail = torch.log1p(self.e)

    def shares(self, t: Scalar) -> tuple[Tensor, Tensor]:
        """The target's share on the other side of x, and on its own side."""
        t = t + torch.zeros_like(self.e)
        return torch.where(self.up, 1 - t, t), torch.where(self.up, t, 1 - t)

    def power(self, gamma: Scalar) -> Tensor:
        """sigmoid(x)^gamma"""
        far = self.size > torch.finfo(self.size.dtype).max ** 0.25
        below = torch.where(self.up, 0.0, torch.where(far, 1e9, self.size))
        return torch.exp(-gamma * (self.tail + below))

    def times_cross_entropy(self, factor: Tensor, wrong: Tensor) -> Tensor:
        infinite = self.size.isinf()
        size = torch.where(infinite & (wrong * factor == 0), 0.0, self.size)
        return factor * (self.tail + wrong * size)


def _power(base: Tensor, exponent: Scalar) -> Tensor:
    vanishing = base < torch.finfo(base.dtype).tiny
    power = torch.where(vanishing, 1.0, base) ** exponent
    return torch.where(vanishing, (exponent == 0) * 1.0, power)


def _modulated(x: Tensor, t: Scalar, a: Scalar, gamma: Scalar, detach: bool = False) -> Tensor:
    """a p^gamma B(x, t)"""
    s = _Logistic(x)
    modulator = s.power(gamma)
    return s.times_cross_entropy(a * (modulator.detach() if detach else modulator), s.shares(t)[0])


def _soft(x: Tensor, t: Tensor, a: Scalar, gamma: Scalar, distance: bool) -> Tensor:
    """a m^gamma B(x, t), where m is t (1 - p) + (1 - t) p, or |p - t| if `distance`."""
    s = _Logistic(x)
    wrong, right = s.shares(t)
    m = ((wrong - right * s.e).abs() if distance else wrong + right * s.e) / (1 + s.e)
    return s.times_cross_entropy(a * _power(m, gamma), wrong)


def dense(loss: int, c: Coefficients, x: Tensor, t: Tensor) -> Tensor:
    if loss == DENSE_FOCAL:
        return _soft(x, t, c.positive_weight * t + c.negative_weight * (1 - t), c.gamma, False)
    peak = t == 1
    a = _power(torch.where(peak, 1.0, 1 - t), c.beta).clamp(min=torch.finfo(t.dtype).tiny)
    return _modulated(torch.where(peak, -x, x), 0.0, a + 0 * t, c.gamma)


def labelled(
    loss: int, c: Coefficients, x: Tensor, positive: Tensor, score: Tensor | None
) -> Tensor:
    if score is None:
        ones = torch.ones_like(x)
        a = torch.where(positive, c.positive_weight * ones, c.negative_weight * ones)
        return _modulated(torch.where(positive, -x, x), c.smoothing, a, c.gamma)
    detach = not isinstance(c.slope_gamma, Tensor) and c.slope_gamma == 0 and loss == VARIFOCAL
    negatives = _modulated(torch.where(positive, 0.0, x), 0.0, c.negative_weight, c.gamma, detach)
    x, score = torch.where(positive, x, 0.0), torch.where(positive, score, 0.0)
    if loss == QUALITY:
        return torch.where(positive, _soft(x, score, 1.0, c.gamma, True), negatives)
    return torch.where(positive, _modulated(x, score, score, 0.0), negatives)
