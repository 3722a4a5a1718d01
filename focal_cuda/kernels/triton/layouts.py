"""How a program finds its tiles, and each logit's anchor or weight.

A tile's last axis is contiguous in memory, so that a thread moves 16 bytes at a time.
"""

import triton
import triton.language as tl

from . import tiles


@triton.jit
def _flat_tile(begin: tl.tensor, count: tl.tensor, C: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Each vector's start within the tile, each logit's offset, and which logits exist."""
    starts = tl.arange(0, C.tile // C.vector)[:, None] * C.vector
    offsets = begin + (starts + tl.arange(0, C.vector)[None, :])
    return starts, offsets, offsets < count


@triton.jit
def _anchor_values(
    b: tl.tuple, n: tl.tuple, anchors: tl.tensor, exists: tl.tensor, C: tl.constexpr
) -> tuple[tl.tensor, ...]:
    code, bad = tiles.read_codes(b, n, anchors, exists, C)
    weight = (
        tl.full((), 1.0, C.real) if b.weight is None else tl.load(b.weight + anchors, exists, 0.0)
    )
    score = (
        tl.full((), 0.0, C.real) if b.scores is None else tl.load(b.scores + anchors, exists, 0.0)
    )
    return code, weight, score, bad


@triton.jit
def rows(
    b: tl.tuple, n: tl.tuple, begin: tl.tensor, C: tl.constexpr, FULL: tl.constexpr
) -> tl.tensor:
    starts, offsets, exists = _flat_tile(begin, n.count, C)
    mask = None if FULL else exists
    x = tiles.load(b.logits + offsets, mask, C.real, 0.0)
    first_row = begin // C.classes
    first_column = (begin - first_row * C.classes).to(tl.int32)

    # Most tiles of long rows hold only background, and one look at their labels tells.
    looks: tl.constexpr = FULL and C.tile_rows > 0 and b.weight is None and b.class_weight is None
    special = True
    if looks:
        row = tl.arange(0, C.tile_rows)
        touched = row <= (first_column + C.tile - 1) // C.classes
        labels = tl.load(b.targets + first_row + row, touched)
        special = tl.max((touched & (labels != n.background)).to(tl.int32)) != 0
    if special:
        at = (first_column + starts).to(tl.uint32)
        lane = tl.arange(0, C.vector)[None, :]
        if C.classes >= C.vector:  # a vector touches two rows at most
            anchors = first_row + at // C.classes
            code, weight, score, bad = _anchor_values(b, n, anchors, anchors < n.outer, C)
            next_code, next_weight, next_score, next_bad = _anchor_values(
                b, n, anchors + 1, anchors + 1 < n.outer, C
            )
            column = (at % C.classes).to(tl.int32) + lane
            wraps = column >= C.classes
            column = tl.where(wraps, column - C.classes, column)
            code, bad = tl.where(wraps, next_code, code), bad | next_bad
            if b.weight is not None:
                weight = tl.where(wraps, next_weight, weight)
            if b.scores is not None:
                score = tl.where(wraps, next_score, score)
        else:
            at = at + lane.to(tl.uint32)
            anchors = first_row + at // C.classes
            code, weight, score, bad = _anchor_values(b, n, anchors, anchors < n.outer, C)
            column = (at % C.classes).to(tl.int32)
        sums = tiles.labelled(b, n, offsets, mask, x, (column, code, weight, score), C)
        sums += tiles.reject_labels(bad)
    else:
        term, factor = tiles.negatives(n, x, C)
        sums = tiles.finish(b, n, offsets, mask, term, factor, None, C)
    return sums


@triton.jit
def dense(
    b: tl.tuple, n: tl.tuple, begin: tl.tensor, C: tl.constexpr, FULL: tl.constexpr
) -> tl.tensor:
    _, offsets, exists = _flat_tile(begin, n.count, C)
    mask = None if FULL else exists
    if b.weight is None:
        weight = tl.full((), 1.0, C.real)
    elif C.weight_axes is None:
        weight = tiles.load(b.weight + offsets, mask, C.real, 0.0)
    else:
        flat = offsets if C.huge else offsets.to(tl.int32)
        index = flat % n.inner * C.weight_axes[2] + flat // n.inner % n.middle * C.weight_axes[1]
        index += flat // n.inner // n.middle * n.weight_stride * C.weight_axes[0]
        weight = tiles.load(b.weight + index, mask, C.real, 0.0)
    return tiles.dense(b, n, offsets, mask, weight, C)


@triton.jit
def planes(b: tl.tuple, n: tl.tuple, item: tl.tensor, C: tl.constexpr) -> tl.tensor:
    """Reads a strip of anchors once, and follows it through a group of classes."""
    inner = n.inner // C.alignment * C.alignment  # tells the compiler what it may vectorise
    strips, groups = tl.cdiv(inner, C.strip), tl.cdiv(C.classes, C.group)
    outer, first_class = item // strips // groups, (item // strips % groups).to(tl.int32) * C.group
    position = item % strips * C.strip + tl.arange(0, C.strip)[None, :]
    code, weight, score, bad = _anchor_values(b, n, outer * inner + position, position < inner, C)
    sums = tl.zeros([C.tile // C.strip], C.real) + tiles.reject_labels(bad)
    for start in range(
        first_class, tl.minimum(first_class + C.group, C.classes), C.tile // C.strip
    ):
        column = start + tl.arange(0, C.tile // C.strip)[:, None]
        offsets = (outer * C.classes + column) * inner + position
        mask = (column < C.classes) & (position < inner)
        x = tl.load(b.logits + offsets, mask).to(C.real)
        sums += tiles.labelled(b, n, offsets, mask, x, (column, code, weight, score), C)
    return sums
