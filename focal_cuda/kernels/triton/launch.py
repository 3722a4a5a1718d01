"""Turns a job into the arguments of the Triton kernels, and launches them."""

import struct
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...problem import FOCAL, GAUSSIAN, takes_labels
from ..job import Job
from ..launch_shapes import LAUNCH_SHAPES
from .kernel import focal_loss_kernel, focal_total_kernel

# debug keeps the assertions on bad labels; fusion would change a gradient's bits between kernels.
OPTIONS = {"debug": True, "sanitize_overflow": False, "enable_fp_fusion": False}
_CLASS_GROUP = 32  # classes per read of the labels, in planes


class Pointers(NamedTuple):
    logits: Tensor
    targets: Tensor
    scores: Tensor | None
    weight: Tensor | None
    class_weight: Tensor | None
    normalizer: Tensor | None
    upstream: Tensor | None
    partials: Tensor | None
    losses: Tensor | None
    gradient: Tensor | None
    record: Tensor


class Config(NamedTuple):
    """What a kernel is compiled for."""

    stage: int
    loss: int
    real: Any
    square: bool  # gamma is 2, and beta 4
    modulated: bool  # the negatives need the general formula
    coarse: bool  # every result is rounded to 16 bits
    rescalable: bool
    upstream_per_logit: bool
    tile: int
    vector: int
    classes: int  # 0 with dense targets
    tile_rows: int  # rows: room for the labels that a tile touches; 0 if too many to look at first
    strip: int  # planes: anchors per tile; else 0
    group: int
    alignment: int  # planes: what divides their size
    weight_axes: tuple[int, ...] | None  # dense: 1 where a broadcast weight varies
    huge: bool


def configure(job: Job, warps: int) -> Config:
    inputs, options, c = job.operands.inputs, job.options, job.options.coefficients
    _, middle, inner = job.shape
    labels, bytes_each = takes_labels(options.loss), inputs.element_size()
    vector = 16 // bytes_each
    in_planes = labels and inner > 1
    # Two vectors a thread in a flat tile: with four, the compiler runs out of registers.
    tile = 32 * warps * vector * 2
    tile_rows = triton.next_power_of_2(tile // max(middle, 1) + 2) if labels else 0
    weight_axes = None
    if not labels and job.weight_strides is not None:
        weight_axes = tuple(int(stride != 0) for stride in job.weight_strides)
    return Config(
        stage=job.stage,
        loss=options.loss,
        real=tl.float64 if bytes_each == 8 else tl.float32,
        square=c.gamma == 2 and (options.loss != GAUSSIAN or c.beta == 4),
        # A weight of 0 cannot be factored out of an infinite loss.
        modulated=c.smoothing != 0
        or c.negative_weight == 0
        or (options.loss == FOCAL and c.positive_weight == 0),
        coarse=bytes_each == 2 and job.buffers.losses is None,
        rescalable=bytes_each >= 4,
        upstream_per_logit=job.upstream_per_logit,
        tile=tile,
        vector=vector,
        classes=max(middle, 1) if labels else 0,
        tile_rows=tile_rows if middle >= 16 and not in_planes else 0,
        strip=32 * warps * vector if in_planes else 0,
        group=_CLASS_GROUP,
        alignment=min(inner & -inner, vector) if in_planes else 1,
        weight_axes=weight_axes,
        huge=inputs.numel() + tile >= 2**31,
    )


def plan(job: Job, multiprocessors: int) -> tuple[int, tuple[Any, ...], dict[str, Any]]:
    """The number of programs, and the loss kernel's arguments and options."""
    shape = LAUNCH_SHAPES["triton"]
    config = configure(job, shape.warps)
    outer, middle, inner = job.shape
    count = outer * middle * inner
    if config.strip:
        items = outer * triton.cdiv(middle, config.group) * triton.cdiv(inner, config.strip)
    else:
        items = triton.cdiv(count, config.tile)
    programs = max(1, min(items, multiprocessors * shape.blocks_per_multiprocessor))

    buffers, options = job.buffers, job.options
    partials = None if buffers.total is None else buffers.record.new_empty(programs)
    pointers = Pointers._make(job.operands + buffers._replace(total=partials))
    weight_stride = job.weight_strides[0] if job.weight_strides else 0
    sizes = (count, outer, middle, inner, weight_stride, options.background, options.ignore)
    doubles = struct.pack("8d", *options.coefficients, job.divisor, job.expected_upstream)
    arguments = (pointers, sizes, struct.unpack("8q", doubles), config)
    return programs, arguments, {"num_warps": shape.warps, **OPTIONS}


def run(job: Job, multiprocessors: int) -> None:
    programs, arguments, options = plan(job, multiprocessors)
    focal_loss_kernel[(programs,)](*arguments, **options)
    if job.buffers.total is not None:
        pointers = arguments[0]
        focal_total_kernel[(1,)](pointers.partials, programs, pointers.record, job.buffers.total)


def probe(device: torch.device) -> str:
    """Builds and launches the smallest kernel, which needs everything that the others need."""
    scratch = torch.empty(2, dtype=torch.float64, device=device)
    focal_total_kernel[(1,)](scratch, 0, scratch, scratch)
    return f"Triton {triton.__version__}"
