"""What a program does with a tile of logits: check, evaluate, weigh and store.

`b` is the launch's Pointers, `n` its Numbers and `C` its Config. A `mask` of None is a full tile.
"""

import triton
import triton.language as tl

from ... import problem
from . import formulas

FOCAL = tl.constexpr(problem.FOCAL)
QUALITY = tl.constexpr(problem.QUALITY)
GAUSSIAN = tl.constexpr(problem.GAUSSIAN)

# What an anchor's code is when it is not a class.
BACKGROUND = tl.constexpr(-1)
IGNORED = tl.constexpr(-2)


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor, dtype: tl.constexpr, other: tl.tensor) -> tl.tensor:
    if mask is None:
        return tl.load(pointers).to(dtype)
    else:
        return tl.where(mask, tl.load(pointers, mask).to(dtype), other)


@triton.jit
def _admit(values: tl.tensor, MESSAGE: tl.constexpr) -> tl.tensor:
    """Clamps targets or scores to [0, 1]. A NaN stays, and a value out of range becomes one."""
    bad = (values < -0.01) | (values > 1.01)
    tl.device_assert(tl.max(bad.to(tl.int32)) == 0, MESSAGE)
    return tl.where(bad, float("nan"), tl.where(values < 0, 0.0, tl.where(values > 1, 1.0, values)))


@triton.jit
def read_anchors(
    b: tl.tuple, n: tl.tuple, first: tl.tensor, index: tl.tensor, mask: tl.tensor, C: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Each anchor's class or code, weight and score, and whether its label is bad."""
    labels = load(b.targets + first + index, mask, tl.int64, n.background)
    code = tl.where(labels == n.background, BACKGROUND, IGNORED)
    code = tl.where(labels.to(tl.uint64) < C.classes, labels.to(tl.int32), code)
    bad = (code == IGNORED) & (labels != n.ignore)
    weight, score = tl.full((), 1.0, C.real), tl.full((), 0.0, C.real)
    if b.weight is not None:
        weight = load(b.weight + first + index, mask, C.real, 0.0)
        bad &= weight != 0
    if b.scores is not None:
        score = load(b.scores + first + index, mask, C.real, 0.0)
    return code, weight, score, bad


@triton.jit
def reject_labels(bad: tl.tensor) -> tl.tensor:
    """What to add to the sum: NaN if a label is bad."""
    found = tl.max(bad.to(tl.int32)) != 0
    tl.device_assert(
        ~found,
        "a label is no class: name it with background_index= or ignore_index=, or give it weight=0",
    )
    return tl.where(found, float("nan"), 0.0)


@triton.jit
def finish(
    b: tl.tuple,
    n: tl.tuple,
    offsets: tl.tensor,
    mask: tl.tensor,
    term: tl.tuple,
    weights: tl.tuple,
    keep: tl.tensor,
    C: tl.constexpr,
) -> tl.tensor:
    """Stores the outputs, and returns the weighted loss summed along each vector. `weights` has the
    loss's factor and the slope's, which includes `n.first`."""
    loss, slope = term
    weight, scale = weights
    if b.gradient is not None:
        if C.upstream_per_logit:
            slope *= load(b.upstream + offsets, mask, C.real, 0.0)
        gradient = slope * scale
        if C.rescalable:
            gradient *= n.second
        if keep is not None:
            gradient = tl.where(keep, gradient, 0.0)
        tl.store(b.gradient + offsets, gradient.to(b.gradient.dtype.element_ty), mask)
    if b.losses is not None:
        losses = loss * weight * n.loss_scale
        if keep is not None:
            losses = tl.where(keep, losses, 0.0)
        tl.store(b.losses + offsets, losses.to(b.losses.dtype.element_ty), mask)
    if keep is None and len(weight.shape) == 0:
        return tl.sum(loss, 1) * weight
    elif keep is None:
        return tl.sum(loss * weight, 1)
    else:
        return tl.sum(tl.where(keep, loss * weight, 0.0), 1)


@triton.jit
def negatives(n: tl.tuple, x: tl.tensor, C: tl.constexpr) -> tuple[tl.tuple, tl.tensor]:
    """The negatives' term, and the factor that it leaves out."""
    if C.modulated:
        term = formulas.modulated(x, n.smoothing, n.negative_weight, n.gamma, n.slope_gamma)
        return term, tl.full((), 1.0, C.real)
    else:
        return formulas.hard(x, n.gamma, n.slope_gamma, C.square, C.coarse), n.negative_weight


@triton.jit
def _times_sign(x: tl.tensor, other: tl.tensor) -> tl.tensor:
    bits: tl.constexpr = tl.int64 if x.dtype == tl.float64 else tl.int32
    sign = other.to(bits, bitcast=True) & (-1 << bits.primitive_bitwidth - 1)
    return (x.to(bits, bitcast=True) ^ sign).to(x.dtype, bitcast=True)


@triton.jit
def labelled(
    b: tl.tuple,
    n: tl.tuple,
    offsets: tl.tensor,
    mask: tl.tensor,
    x: tl.tensor,
    anchors: tl.tuple,
    C: tl.constexpr,
) -> tl.tensor:
    """A tile that may hold positives. `anchors` gives, for each logit, its class, whether it is a
    positive, whether it counts, and its anchor's weight and score."""
    column, positive, keep, weight, score = anchors
    if b.class_weight is not None:
        weight = weight * tl.load(b.class_weight + column, column < C.classes, 0.0)
    unweighted: tl.constexpr = b.weight is None and b.class_weight is None
    if not unweighted:
        keep = keep & (weight != 0)
    if mask is not None:
        keep = keep & mask

    if C.loss == FOCAL:  # a positive is a negative's mirror image
        if C.modulated:
            z = tl.where(positive, -x, x)
            a = tl.where(positive, n.positive_weight, n.negative_weight)
            loss, slope = formulas.modulated(z, n.smoothing, a, n.gamma, n.gamma)
            scale = tl.where(positive, -n.first, n.first) * weight
        else:
            # One signed weight carries the side, so that no predicate waits for the formula.
            a = tl.where(positive, -n.positive_weight, n.negative_weight)
            z = tl.where(keep, _times_sign(x, a), float("-inf"))  # which has no loss
            loss, slope = formulas.hard(z, n.gamma, n.gamma, C.square, C.coarse)
            scale = tl.where(keep, a * n.first * weight, 0.0)
            weight = tl.abs(a) if unweighted else tl.where(keep, tl.abs(a) * weight, 0.0)
            if b.losses is None and not C.upstream_per_logit:
                keep = None
    else:
        term, factor = negatives(n, x, C)
        loss, slope, scale = term[0] * factor, term[1] * factor, n.first * weight
        if tl.max((positive & keep).to(tl.int32)) != 0:
            q = _admit(tl.where(positive & keep, score, 0.0), "a score is outside [0, 1]")
            if C.loss == QUALITY:
                own = formulas.soft(x, q, 1.0, n.gamma, True, False, False)
            else:
                zero = tl.full((), 0.0, C.real)
                own = formulas.modulated(x, q, q, zero, zero)
            loss, slope = tl.where(positive, own[0], loss), tl.where(positive, own[1], slope)
    return finish(b, n, offsets, mask, (loss, slope), (weight, scale), keep, C)


@triton.jit
def dense(
    b: tl.tuple,
    n: tl.tuple,
    offsets: tl.tensor,
    mask: tl.tensor,
    weight: tl.tensor,
    C: tl.constexpr,
) -> tl.tensor:
    x = load(b.logits + offsets, mask, C.real, float("-inf"))
    t = load(b.targets + offsets, mask, C.real, 0.0)
    if tl.max(((t < 0) | (t > 1)).to(tl.int32)) != 0:
        if b.weight is not None:
            t = tl.where(weight != 0, t, 0.0)
        t = _admit(t, "a target is outside [0, 1]: give it weight=0 to leave it out")
    if C.loss == GAUSSIAN:
        term = formulas.gaussian(x, t, n.gamma, n.beta, C.square, C.coarse)
    else:
        a = tl.fma(n.positive_weight, t, n.negative_weight * (1.0 - t))
        term = formulas.soft(x, t, a, n.gamma, False, C.square, C.coarse)
    keep = None if b.weight is None else weight != 0
    return finish(b, n, offsets, mask, term, (weight, n.first * weight), keep, C)
