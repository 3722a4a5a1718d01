"""The kernels' entry points: the scalars of a launch, the loop over tiles, and the final sum."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import job
from . import layouts

FORWARD = tl.constexpr(job.FORWARD)
SETTLE = tl.constexpr(job.SETTLE)


class Numbers(NamedTuple):
    """What the tiles need, in the type that they compute in."""

    count: Any
    outer: Any
    middle: Any
    inner: Any
    weight_stride: Any
    background: Any
    ignore: Any
    positive_weight: Any
    negative_weight: Any
    gamma: Any
    slope_gamma: Any
    smoothing: Any
    beta: Any
    loss_scale: Any
    first: Any  # a gradient is (slope * first) * second: see csrc/scaling.h
    second: Any


@triton.jit
def _from_bits(bits: tl.tensor) -> tl.tensor:
    return tl.cast(bits, tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def _moderate(scale: tl.tensor) -> tl.tensor:
    return (tl.abs(scale) >= 2.0**-24) & (tl.abs(scale) <= 2.0**24)


@triton.jit
def focal_loss_kernel(b: tl.tuple, sizes: tl.tuple, bits: tl.tuple, C: tl.constexpr) -> None:
    """`bits` holds doubles as integers, since Triton would round a float argument to fp32."""
    program, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    count = tl.cast(sizes[0], tl.int64)
    upstream, ratio = tl.full((), 1.0, C.real), tl.full((), 1.0, C.real)
    if b.upstream is not None and not C.upstream_per_logit:
        upstream = tl.load(b.upstream).to(C.real)
    elif C.stage == FORWARD:
        upstream = _from_bits(bits[7]).to(C.real)
    if C.stage == FORWARD:
        divisor = _from_bits(bits[6])
        if b.normalizer is not None:
            divisor *= tl.load(b.normalizer).to(tl.float64)
        if program == 0:
            tl.store(b.record, upstream.to(tl.float64))
            tl.store(b.record + 1, divisor)
    else:
        expected, divisor = tl.load(b.record).to(C.real), tl.load(b.record + 1)
        if C.stage == SETTLE:  # noqa: SIM102 (the outer test is made at compile time)
            if upstream == expected:
                return
        if C.rescalable:
            quotient = tl.where(upstream == expected, 1.0, upstream / expected)
            if _moderate(expected) & _moderate(quotient):
                upstream, ratio = expected, quotient
                if C.stage == SETTLE:
                    _rescale(b.gradient, count, ratio, C.tile)
                    return

    inverse = 1.0 / divisor
    n = Numbers(
        count,
        sizes[1],
        sizes[2],
        sizes[3],
        sizes[4],
        sizes[5],
        sizes[6],
        _from_bits(bits[0]).to(C.real),
        _from_bits(bits[1]).to(C.real),
        _from_bits(bits[2]).to(C.real),
        _from_bits(bits[3]).to(C.real),
        _from_bits(bits[4]).to(C.real),
        _from_bits(bits[5]).to(C.real),
        inverse.to(C.real),
        (upstream.to(tl.float64) * inverse).to(C.real),
        ratio,
    )
    if C.strip > 0:
        sums = tl.zeros([C.tile // C.strip], tl.float64)
        items = tl.cast(n.outer, tl.int64) * tl.cdiv(C.classes, C.group) * tl.cdiv(n.inner, C.strip)
        for item in range(program, items, programs):
            sums += layouts.planes(b, n, tl.cast(item, tl.int64), C).to(tl.float64)
    else:
        # Full tiles go unmasked: a mask would make every access scalar.
        sums = tl.zeros([C.tile // C.vector], tl.float64)
        full = count // C.tile
        for tile in range(program, full, programs):
            sums += _flat(b, n, tl.cast(tile, tl.int64) * C.tile, C, True).to(tl.float64)
        if (program == full % programs) & (count % C.tile != 0):
            sums += _flat(b, n, full * C.tile, C, False).to(tl.float64)
    if b.partials is not None:
        tl.store(b.partials + program, tl.sum(sums))


@triton.jit
def _flat(
    b: tl.tuple, n: tl.tuple, begin: tl.tensor, C: tl.constexpr, FULL: tl.constexpr
) -> tl.tensor:
    if C.classes > 0:
        return layouts.rows(b, n, begin, C, FULL)
    else:
        return layouts.dense(b, n, begin, C, FULL)


@triton.jit
def _rescale(gradient: tl.tensor, count: tl.tensor, ratio: tl.tensor, TILE: tl.constexpr) -> None:
    for tile in range(tl.program_id(0).to(tl.int64), tl.cdiv(count, TILE), tl.num_programs(0)):
        begin = tl.cast(tile, tl.int64) * TILE
        offsets = begin + tl.arange(0, TILE)
        if begin + TILE <= count:
            tl.store(gradient + offsets, tl.load(gradient + offsets) * ratio)
        else:
            exists = offsets < count
            tl.store(gradient + offsets, tl.load(gradient + offsets, exists) * ratio, exists)


@triton.jit(do_not_specialize=["count"])
def focal_total_kernel(
    partials: tl.tensor, count: tl.tensor, record: tl.tensor, total: tl.tensor
) -> None:
    sums = tl.zeros([1024], tl.float64)
    for first in range(0, count, 1024):
        index = first + tl.arange(0, 1024)
        sums += tl.load(partials + index, index < count, 0.0)
    tl.store(total, (tl.sum(sums) / tl.load(record + 1)).to(total.dtype.element_ty))
