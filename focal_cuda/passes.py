"""The forward and backward passes over contiguous operands. They allocate, and a backend fills."""

import torch
from torch import Tensor

from .kernels import KERNELS
from .kernels.job import BACKWARD, FORWARD, SETTLE, Buffers, make_job
from .problem import Operands, Options, Scalar


def allocate(inputs: Tensor, options: Options, fused: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    shape = inputs.shape if options.reduction == "none" else ()
    gradient = torch.empty_like(inputs) if fused else None
    return (
        inputs.new_empty(shape, dtype=options.dtype),
        inputs.new_empty(2, dtype=torch.float64),
        gradient,
    )


def forward(
    operands: Operands,
    options: Options,
    backend: str,
    normalizer: Scalar | None,
    expected: Scalar | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the loss, the record of the scales used and, if an upstream gradient is `expected`,
    the logits' gradient for it."""
    loss, record, gradient = allocate(operands.inputs, options, expected is not None)
    divisor: float = operands.inputs.numel() if options.reduction == "mean" else 1.0
    if normalizer is not None and not isinstance(normalizer, Tensor):
        divisor, normalizer = divisor * normalizer, None
    if expected is None or isinstance(expected, Tensor):
        upstream, expected = expected, 0.0
    else:
        upstream = None
    total, losses = (None, loss) if options.reduction == "none" else (loss, None)
    buffers = Buffers(normalizer, upstream, total, losses, gradient, record)
    KERNELS[backend].run(make_job(FORWARD, operands, options, buffers, divisor, expected))
    return loss, record, gradient


def backward(
    upstream: Tensor, record: Tensor, operands: Operands, options: Options, backend: str
) -> Tensor:
    gradient = torch.empty_like(operands.inputs)
    buffers = Buffers(None, upstream, None, None, gradient, record)
    KERNELS[backend].run(make_job(BACKWARD, operands, options, buffers))
    return gradient


def settle(
    gradient: Tensor,
    upstream: Tensor,
    record: Tensor,
    operands: Operands,
    options: Options,
    backend: str,
) -> None:
    """Makes the gradient that forward wrote right for `upstream`. If it is, nothing is touched."""
    # The GPU kernels store whole vectors, and a saved-tensor hook may have moved the gradient.
    aligned = gradient if gradient.data_ptr() % 16 == 0 else gradient.clone()
    buffers = Buffers(None, upstream, None, None, aligned, record)
    KERNELS[backend].run(make_job(SETTLE, operands, options, buffers))
    if aligned is not gradient:
        gradient.copy_(aligned)
