"""The eager autograd function: forward writes the gradient, and backward hands it over."""

from typing import Any

from torch import Tensor
from torch.autograd import Function

from . import ops
from .context import below_autograd
from .problem import Operands


class FusedLoss(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, call: Any) -> Tensor:
        """`call` holds the arguments of `ops.forward`, whose operands start with `inputs`."""
        operands, ctx.options, ctx.backend, _, expected_upstream = call
        with below_autograd():
            loss, record, gradient = ops.forward(*call)
        # Saved, not kept on ctx, so that activation checkpointing can drop the gradient too.
        ctx.save_for_backward(*operands, record, gradient)
        ctx.unclaimed = [] if expected_upstream is None else [True]
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        *tensors, record, gradient = ctx.saved_tensors
        call = (upstream, Operands(*tensors), ctx.options, ctx.backend, record)
        if ops.needs_reference(upstream) or not _claim(ctx.unclaimed):
            return ops.backward(*call), None
        # An alias with its own version counter: autograd may keep it as .grad with no copy, and the
        # user may change it without spoiling the saved tensors for another backward.
        gradient = gradient.data
        with below_autograd():
            ops.settle(gradient, *call)
        return gradient, None


def _claim(unclaimed: list[bool]) -> bool:
    """True once, even when two threads run backward on one graph."""
    try:
        return unclaimed.pop()
    except IndexError:
        return False
