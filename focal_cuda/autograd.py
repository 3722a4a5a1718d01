"""The eager autograd function: forward writes the gradient, and backward hands it over."""

import math
from typing import Any

from torch import Tensor
from torch.autograd import Function

from . import ops, passes
from .context import backward_is_transformed, unobserved
from .problem import Operands, Options, Scalar


def _route(*values: object) -> Any:
    """The dispatcher takes as long as a small loss, so it is used only where it has work to do."""
    return passes if unobserved(*values) else ops


def run_forward(
    operands: Operands,
    options: Options,
    backend: str,
    normalizer: Scalar | None,
    expected: Scalar | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    route = _route(*operands, normalizer, expected)
    return route.forward(operands, options, backend, normalizer, expected)


class FusedLoss(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, call: Any) -> Tensor:
        """`call` holds the arguments of `run_forward`, whose operands start with `inputs`."""
        operands, options, backend, _, expected = call
        loss, record, gradient = run_forward(*call)
        # Saved, not kept on ctx, so that activation checkpointing can drop the gradient too.
        ctx.save_for_backward(record, gradient, *operands)
        # A list, because pop() hands the gradient out once even with two threads on one graph.
        unclaimed = (
            [] if expected is None else [math.nan if isinstance(expected, Tensor) else expected]
        )
        ctx.state = options, backend, unclaimed
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        record, gradient, *tensors = ctx.saved_tensors
        options, backend, unclaimed = ctx.state
        if backward_is_transformed(upstream):
            return ops.backward(upstream, record, Operands(*tensors), options, backend), None
        try:
            expected = unclaimed.pop()
        except IndexError:
            gradient = None
        else:
            # An alias with its own version counter: autograd may keep it as .grad with no copy, and
            # the user may change it without spoiling the saved tensors for another backward.
            gradient = gradient.data
            if upstream.is_cpu and unobserved(upstream) and upstream.item() == expected:
                return gradient, None

        # A saved-tensor hook may return the same values in other strides.
        operands = Operands(*tensors).contiguous()
        problem = upstream, record.contiguous(), operands, options, backend
        route = _route(upstream, *operands)
        if gradient is None:
            return route.backward(*problem), None
        gradient = gradient.contiguous()
        route.settle(gradient, *problem)
        return gradient, None
