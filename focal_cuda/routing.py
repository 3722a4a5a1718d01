"""Sends a checked call to the kernels, or to the reference where they do not cover it."""

import torch
from torch import Tensor

from . import checks, kernels, layout, ops, unfused
from .autograd import FusedLoss, run_forward
from .context import under_transform
from .problem import Operands, Options, Scalar


def _beyond_kernels(operands: Operands, options: Options, normalizer: Scalar | None) -> str | None:
    tensors = [each for each in options.coefficients if not isinstance(each, float)]
    for each in tensors:
        checks.broadcasts("alpha, gamma or beta", each, "inputs", operands.inputs.shape)
    if tensors:
        return "a tensor for alpha, gamma, beta or label_smoothing"
    if under_transform():
        return "torch.func transforms or forward-mode differentiation"
    if torch.is_grad_enabled():
        for other in (operands.targets, operands.weight, operands.class_weight, normalizer):
            if other is not None and isinstance(other, Tensor) and other.requires_grad:
                return "a gradient for anything but the logits"
    return None


def evaluate(
    operands: Operands,
    options: Options,
    normalizer: Scalar | None,
    grad_scale: Scalar | None,
    backend: str | None,
) -> Tensor:
    inputs = operands.inputs
    normalizer = checks.scale("normalizer", normalizer, inputs)
    grad_scale = checks.scale("grad_scale", grad_scale, inputs)
    if not isinstance(normalizer, Tensor) and normalizer == 0:
        raise ValueError("normalizer must not be 0: use max(num_pos, 1)")

    obstacle = _beyond_kernels(operands, options, normalizer)
    if obstacle is not None and backend in kernels.KERNELS:
        raise ValueError(f"backend {backend!r} does not support {obstacle}: pass backend=None")
    if obstacle is None or backend is not None:
        backend = kernels.select(backend, inputs.device)
    if backend in (None, "reference"):
        return unfused.loss(operands, options, normalizer)

    operands, options, restore = layout.arrange(operands, options)
    normalizer = layout.scalar(normalizer)
    if torch.compiler.is_compiling():
        # Two functional ops: Inductor would copy a saved buffer that backward changes.
        if normalizer is not None and not isinstance(normalizer, Tensor):
            # As an op's argument, each new value would compile again.
            normalizer = inputs.new_ones((), dtype=torch.float64) * normalizer
        loss = ops.forward(operands, options, backend, normalizer, None)[0]
    elif inputs.requires_grad and torch.is_grad_enabled():
        expected = None if options.reduction == "none" else layout.scalar(grad_scale)
        loss = FusedLoss.apply(operands.inputs, (operands, options, backend, normalizer, expected))
    else:
        loss = run_forward(operands, options, backend, normalizer, None)[0]
    return loss if restore is None else loss.permute(restore)
