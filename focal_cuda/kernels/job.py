"""One launch, described once for every backend: the Python side of csrc/arguments.h."""

import math
from typing import NamedTuple

from torch import Tensor

from ..problem import Operands, Options, takes_labels

FORWARD, BACKWARD, SETTLE = range(3)

Triple = tuple[int, int, int]


class Buffers(NamedTuple):
    normalizer: Tensor | None
    upstream: Tensor | None
    total: Tensor | None
    losses: Tensor | None
    gradient: Tensor | None
    record: Tensor


class Job(NamedTuple):
    stage: int
    operands: Operands
    options: Options
    buffers: Buffers
    shape: Triple  # outer, middle (the classes), inner
    weight_strides: Triple | None  # None if dense targets have one weight per logit, or none
    divisor: float
    expected_upstream: float
    upstream_per_logit: bool


def _broadcast_view(inputs: Tensor, weight: Tensor) -> tuple[Triple, Triple] | None:
    """Merges neighbouring axes that the weight treats alike, if that leaves three or fewer."""
    sizes: list[int] = []
    varies: list[bool] = []
    for size, own in zip(inputs.shape, weight.shape, strict=True):
        if varies and (size == 1 or varies[-1] == (own != 1)):
            sizes[-1] *= size
        elif size != 1:
            sizes.append(size)
            varies.append(own != 1)
    if len(sizes) > 3:
        return None
    outer, middle, inner = [1] * (3 - len(sizes)) + sizes
    by_outer, by_middle, by_inner = [False] * (3 - len(sizes)) + varies
    # Varying and constant axes alternate, so only the outer one can have a stride above 1.
    return (outer, middle, inner), (by_outer * (inner if by_inner else 1), +by_middle, +by_inner)


def make_job(
    stage: int,
    operands: Operands,
    options: Options,
    buffers: Buffers,
    divisor: float = 1.0,
    expected_upstream: float = 0.0,
) -> Job:
    inputs, weight = operands.inputs, operands.weight
    sizes = tuple(inputs.shape)
    shape: Triple = (1, 1, inputs.numel())
    strides: Triple | None = None
    if takes_labels(options.loss):
        axis = options.class_dim
        shape = (math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :]))
        strides = (shape[2], 0, 1)
    elif weight is not None and weight.numel() != inputs.numel():
        if view := _broadcast_view(inputs, weight):
            shape, strides = view
        else:
            operands = operands._replace(weight=weight.expand(sizes).contiguous())

    # `.sum()` sends back one number, expanded.
    upstream = buffers.upstream
    per_logit = upstream is not None and upstream.numel() > 1 and any(upstream.stride())
    if upstream is not None and (per_logit or upstream.numel() == 0):
        buffers = buffers._replace(upstream=upstream.contiguous() if per_logit else None)
    return Job(
        stage, operands, options, buffers, shape, strides, divisor, expected_upstream, per_logit
    )
