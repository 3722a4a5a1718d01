"""The `torch.library` ops, which make the kernels visible to every tracer. They allocate, and the
backends fill."""

import math
from typing import Any

import torch
from torch import Tensor

from . import kernels, unfused
from .context import batched_backward, under_transform
from .kernels.job import BACKWARD, FORWARD, SETTLE, Buffers, make_job
from .problem import Coefficients, Operands, Options, Scalar

_PROBLEM = (
    "Tensor inputs, Tensor targets, Tensor? scores, Tensor? weight, Tensor? class_weight, "
    "int loss, float[] coefficients, str reduction, ScalarType dtype, int class_dim, "
    "SymInt background, SymInt ignore, str backend"
)
_OPERANDS, _ARGUMENTS = len(Operands._fields), _PROBLEM.count(",") + 1

_library = torch.library.Library("focal_cuda", "DEF")
_library.define(
    f"forward({_PROBLEM}, Tensor? normalizer, float divisor, Tensor? upstream, "
    "float? expected_upstream) -> (Tensor, Tensor, Tensor)"
)
_library.define(f"backward(Tensor upstream, Tensor record, {_PROBLEM}) -> Tensor")
_library.define(f"settle_(Tensor(a!) gradient, Tensor upstream, Tensor record, {_PROBLEM}) -> ()")
_ops = torch.ops.focal_cuda
_forward_op, _backward_op, _settle_op = (
    _ops.forward.default,
    _ops.backward.default,
    _ops.settle_.default,
)


def forward(
    operands: Operands,
    options: Options,
    backend: str,
    normalizer: Scalar | None,
    expected_upstream: Scalar | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the loss, the record of the scales used, and the gradient for `expected_upstream`,
    which is empty if that is None."""
    divisor = _split(1.0 if normalizer is None else normalizer)
    return _forward_op(*operands, *options, backend, *divisor, *_split(expected_upstream))


def needs_reference(upstream: Tensor) -> bool:
    """Whether this backward must itself be differentiated or batched."""
    return torch.is_grad_enabled() or under_transform() or batched_backward(upstream)


def backward(
    upstream: Tensor, operands: Operands, options: Options, backend: str, record: Tensor
) -> Tensor:
    if needs_reference(upstream):
        return unfused.gradient(upstream, operands, options, divisor=record[1])
    return _backward_op(upstream, record, *operands, *options, backend)


def settle(
    gradient: Tensor,
    upstream: Tensor,
    operands: Operands,
    options: Options,
    backend: str,
    record: Tensor,
) -> None:
    """Makes the gradient that forward wrote right for `upstream`. If it is, nothing is touched."""
    _settle_op(gradient, upstream, record, *operands, *options, backend)


def _split(value: Scalar | None) -> tuple[Tensor | None, float | None]:
    if isinstance(value, Tensor):
        return value, 1.0
    return None, None if value is None else float(value)


def _parse(problem: tuple[Any, ...]) -> tuple[Operands, Options, str]:
    loss, coefficients, *rest, backend = problem[_OPERANDS:_ARGUMENTS]
    return (
        Operands(*problem[:_OPERANDS]),
        Options(loss, Coefficients(*coefficients), *rest),
        backend,
    )


def _allocate_forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    inputs, reduction, dtype = arguments[0], *arguments[_OPERANDS + 2 : _OPERANDS + 4]
    return (
        inputs.new_empty(inputs.shape if reduction == "none" else (), dtype=dtype),
        inputs.new_empty(2, dtype=torch.float64),
        inputs.new_empty(0 if arguments[-1] is None else inputs.shape),
    )


def _run_forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    operands, options, backend = _parse(arguments)
    normalizer, divisor, upstream, expected = arguments[_ARGUMENTS:]
    loss, record, gradient = _allocate_forward(*arguments)
    if options.reduction == "mean":
        divisor *= operands.inputs.numel()
    total, losses = (None, loss) if options.reduction == "none" else (loss, None)
    buffers = Buffers(
        normalizer, upstream, total, losses, None if expected is None else gradient, record
    )
    expected = math.nan if expected is None else expected
    kernels.KERNELS[backend].run(make_job(FORWARD, operands, options, buffers, divisor, expected))
    return loss, record, gradient


def _fill_gradient(
    stage: int, gradient: Tensor, upstream: Tensor, record: Tensor, *problem: Any
) -> None:
    operands, options, backend = _parse(problem)
    buffers = Buffers(None, upstream, None, None, gradient, record)
    kernels.KERNELS[backend].run(make_job(stage, operands, options, buffers))


def _allocate_backward(upstream: Tensor, record: Tensor, inputs: Tensor, *_: Any) -> Tensor:
    return inputs.new_empty(inputs.shape)


def _run_backward(*arguments: Any) -> Tensor:
    gradient = _allocate_backward(*arguments)
    _fill_gradient(BACKWARD, gradient, *arguments)
    return gradient


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    operands, ctx.options, ctx.backend = _parse(inputs)
    ctx.save_for_backward(*operands, output[1])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    if any(need is True for need in ctx.needs_input_grad[1:]):
        raise RuntimeError(
            "this graph was traced with a gradient for the logits alone: trace it again with the "
            "other tensors requiring one"
        )
    *tensors, record = ctx.saved_tensors
    gradient = backward(upstream, Operands(*tensors), ctx.options, ctx.backend, record)
    return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


_library.impl("forward", _run_forward, "CompositeExplicitAutograd")
_library.impl("backward", _run_backward, "CompositeExplicitAutograd")
_library.impl("settle_", lambda *args: _fill_gradient(SETTLE, *args), "CompositeExplicitAutograd")
torch.library.register_fake(_forward_op, _allocate_forward, lib=_library)
torch.library.register_fake(_backward_op, _allocate_backward, lib=_library)
torch.library.register_fake(_settle_op, lambda *_: None, lib=_library)
torch.library.register_autograd(_forward_op, _differentiate, setup_context=_save, lib=_library)
