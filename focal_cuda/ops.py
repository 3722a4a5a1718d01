"""The functions of `passes` as `torch.library` ops, for whatever traces or intercepts a call."""

from typing import Any

import torch
from torch import Tensor

from . import passes, unfused
from .context import backward_is_transformed
from .problem import Coefficients, Operands, Options, Scalar

_PROBLEM = (
    "Tensor inputs, Tensor targets, Tensor? scores, Tensor? weight, Tensor? class_weight, "
    "int loss, float[] coefficients, str reduction, ScalarType dtype, int class_dim, "
    "SymInt background, SymInt ignore, str backend"
)
_OPERANDS, _ARGUMENTS = len(Operands._fields), _PROBLEM.count(",") + 1

_library = torch.library.Library("focal_cuda", "DEF")
_library.define(
    f"forward({_PROBLEM}, Tensor? normalizer, float? normalizer_value, Tensor? expected, "
    "float? expected_value) -> (Tensor, Tensor, Tensor)"
)
_library.define(f"backward(Tensor upstream, Tensor record, {_PROBLEM}) -> Tensor")
_library.define(f"settle_(Tensor(a!) gradient, Tensor upstream, Tensor record, {_PROBLEM}) -> ()")
_ops = torch.ops.focal_cuda


def forward(
    operands: Operands,
    options: Options,
    backend: str,
    normalizer: Scalar | None,
    expected: Scalar | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    return _ops.forward.default(
        *operands, *options, backend, *_split(normalizer), *_split(expected)
    )


def backward(
    upstream: Tensor, record: Tensor, operands: Operands, options: Options, backend: str
) -> Tensor:
    if backward_is_transformed(upstream):
        return unfused.gradient(upstream, operands, options, divisor=record[1])
    return _ops.backward.default(upstream, record, *operands, *options, backend)


def settle(
    gradient: Tensor,
    upstream: Tensor,
    record: Tensor,
    operands: Operands,
    options: Options,
    backend: str,
) -> None:
    _ops.settle_.default(gradient, upstream, record, *operands, *options, backend)


def _split(value: Scalar | None) -> tuple[Tensor | None, float | None]:
    return (value, None) if value is None or isinstance(value, Tensor) else (None, float(value))


def _join(tensor: Tensor | None, number: float | None) -> Scalar | None:
    return number if tensor is None else tensor


def _options(problem: tuple[Any, ...]) -> tuple[Options, str]:
    loss, coefficients, *rest, backend = problem[_OPERANDS:_ARGUMENTS]
    return Options(loss, Coefficients(*coefficients), *rest), backend


def _parse(problem: tuple[Any, ...]) -> tuple[Operands, Options, str]:
    # A traced graph may be run on other strides than it was arranged for.
    return Operands(*problem[:_OPERANDS]).contiguous(), *_options(problem)


def _outputs(loss: Tensor, record: Tensor, gradient: Tensor | None) -> tuple[Tensor, ...]:
    return loss, record, loss.new_empty(0) if gradient is None else gradient


def _forward(*args: Any) -> tuple[Tensor, ...]:
    return _outputs(*passes.forward(*_parse(args), _join(*args[-4:-2]), _join(*args[-2:])))


def _fake_forward(*args: Any) -> tuple[Tensor, ...]:
    operands, options, _ = _parse(args)
    return _outputs(*passes.allocate(operands.inputs, options, _join(*args[-2:]) is not None))


def _backward(upstream: Tensor, record: Tensor, *problem: Any) -> Tensor:
    return passes.backward(upstream, record, *_parse(problem))


def _fake_backward(upstream: Tensor, record: Tensor, inputs: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(inputs.contiguous())


def _settle(gradient: Tensor, upstream: Tensor, record: Tensor, *problem: Any) -> None:
    passes.settle(gradient, upstream, record, *_parse(problem))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.problem = _options(inputs)
    ctx.save_for_backward(output[1], *inputs[:_OPERANDS])
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, upstream: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    # The expected upstream changes no result, so it needs no gradient even if it asks for one.
    if any(need is True for need in ctx.needs_input_grad[1:-2]):
        raise RuntimeError(
            "this graph was traced with a gradient for the logits alone: trace it again with the "
            "other tensors requiring one"
        )
    record, *tensors = ctx.saved_tensors
    gradient = backward(upstream, record, Operands(*tensors), *ctx.problem)
    return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


for _name, _real, _fake in (
    ("forward", _forward, _fake_forward),
    ("backward", _backward, _fake_backward),
    ("settle_", _settle, lambda *_: None),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"focal_cuda::{_name}", _fake, lib=_library)
torch.library.register_autograd(
    "focal_cuda::forward", _differentiate, setup_context=_save, lib=_library
)
