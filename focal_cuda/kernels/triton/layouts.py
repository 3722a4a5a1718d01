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
def _bit(position: tl.tensor) -> tl.tensor:
    """A logit's bit in its vector. Any other position gets bit 8, past the end of every vector."""
    return 1 << tl.minimum(position.to(tl.uint32), 8).to(tl.int32)


@triton.jit
def rows(
    b: tl.tuple, n: tl.tuple, begin: tl.tensor, C: tl.constexpr, FULL: tl.constexpr
) -> tl.tensor:
    starts, offsets, exists = _flat_tile(begin, n.count, C)
    mask = None if FULL else exists
    x = tiles.load(b.logits + offsets, mask, C.real, 0.0)
    first_row = begin // C.classes
    first_column = (begin - first_row * C.classes).to(tl.int32)

    # Reading the last row again is cheaper than a mask.
    size = C.tile if FULL else (n.count - begin).to(tl.int32)
    last_row = (first_column + size - 1) // C.classes

    # Most tiles of long rows hold only background, and one look at their labels tells.
    special = True
    if FULL and C.tile_rows > 0 and b.weight is None and b.class_weight is None:
        labels = tl.load(b.targets + first_row + tl.minimum(tl.arange(0, C.tile_rows), last_row))
        special = tl.max((labels != n.background).to(tl.int32)) != 0
    if special:
        at = (first_column + starts).to(tl.uint32)
        lane = tl.arange(0, C.vector)[None, :]
        if C.classes >= C.vector:  # a vector touches two rows at most
            row = tl.minimum((at // C.classes).to(tl.int32), last_row)
            code, weight, score, bad = tiles.read_anchors(b, n, first_row, row, None, C)
            next_code, next_weight, next_score, next_bad = tiles.read_anchors(
                b, n, first_row, tl.minimum(row + 1, last_row), None, C
            )
            start = (at % C.classes).to(tl.int32)
            split = C.classes - start
            # One bit per logit, worked out once per vector.
            positives = _bit(code - start) | _bit(tl.where(next_code < 0, -1, next_code + split))
            own_row = (1 << tl.minimum(split, C.vector)) - 1
            kept = tl.where(code != tiles.IGNORED, own_row, 0)
            kept |= tl.where(next_code != tiles.IGNORED, ~own_row, 0)
            positive, keep = (positives & 1 << lane) != 0, (kept & 1 << lane) != 0
            wraps, bad = lane >= split, bad | next_bad
            column = lane + tl.where(wraps, -split, start)
            if b.weight is not None:
                weight = tl.where(wraps, next_weight, weight)
            if b.scores is not None:
                score = tl.where(wraps, next_score, score)
        else:
            at = at + lane.to(tl.uint32)
            row = tl.minimum((at // C.classes).to(tl.int32), last_row)
            code, weight, score, bad = tiles.read_anchors(b, n, first_row, row, None, C)
            column = (at % C.classes).to(tl.int32)
            positive, keep = code == column, code != tiles.IGNORED
        # First, because values that must outlive an assertion's call crowd the registers.
        rejected = tiles.reject_labels(bad)
        anchors = column, positive, keep, weight, score
        sums = rejected + tiles.labelled(b, n, offsets, mask, x, anchors, C)
    else:
        term, factor = tiles.negatives(n, x, C)
        sums = tiles.finish(b, n, offsets, mask, term, (factor, factor * n.first), None, C)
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
    code, weight, score, bad = tiles.read_anchors(
        b, n, outer * inner, position, position < inner, C
    )
    sums = tl.zeros([C.tile // C.strip], C.real) + tiles.reject_labels(bad)
    for start in range(
        first_class, tl.minimum(first_class + C.group, C.classes), C.tile // C.strip
    ):
        column = start + tl.arange(0, C.tile // C.strip)[:, None]
        offsets = (outer * C.classes + column) * inner + position
        mask = (column < C.classes) & (position < inner)
        x = tl.load(b.logits + offsets, mask).to(C.real)
        anchors = column, code == column, code != tiles.IGNORED, weight, score
        sums += tiles.labelled(b, n, offsets, mask, x, anchors, C)
    return sums
