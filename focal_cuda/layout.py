"""Brings tensors as users hold them into the one form that the kernels take.

The axes are put in the logits' memory order, which makes any dense tensor contiguous with no copy.
The small operands follow that order, by a copy where they must.
"""

import torch
from torch import Tensor

from .problem import Operands, Options, Scalar, compute_dtype, takes_labels

_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def _memory_order(tensor: Tensor) -> list[int]:
    # An insertion sort, since sorted() cannot compare symbolic strides.
    strides = tensor.stride()
    order: list[int] = []
    for axis, stride in enumerate(strides):
        position = len(order)
        while position > 0 and 0 < strides[order[position - 1]] < stride:
            position -= 1
        order.insert(position, axis)
    return order


def _ordered(tensor: Tensor, order: list[int] | None) -> Tensor:
    return (tensor if order is None else tensor.permute(order)).contiguous()


def _readable(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float64) if tensor.dtype in _WIDE_UNSIGNED else tensor


def scalar(value: Scalar | None) -> Scalar | None:
    return _readable(value) if isinstance(value, Tensor) else value


def signed_labels(labels: Tensor) -> Tensor:
    """The labels as int64 or int32, with no value turned into another valid one."""
    if labels.dtype in (torch.int64, torch.int32):
        return labels
    if labels.dtype != torch.uint64:
        return labels.to(torch.int32 if labels.dtype.itemsize < 4 else torch.int64)
    wrapped = labels.to(torch.int64)
    return wrapped.masked_fill(wrapped < 0, 2**63 - 1)


def _dense_weight(weight: Tensor, inputs: Tensor, order: list[int] | None) -> Tensor:
    """Keeps every broadcast axis at size 1, those that the user expanded too."""
    weight = weight.expand(inputs.shape)
    weight = weight[tuple(slice(1) if stride == 0 else slice(None) for stride in weight.stride())]
    if weight.shape != inputs.shape:
        weight = weight.to(compute_dtype(inputs))
    return _ordered(weight, order)


def arrange(operands: Operands, options: Options) -> tuple[Operands, Options, list[int] | None]:
    """Also returns the permutation that restores the axes of the result, if it needs one."""
    inputs, targets, scores, weight, class_weight = operands
    if options.dtype == torch.float64 and inputs.dtype != torch.float64:
        inputs = inputs.double()
    order = None if inputs.is_contiguous() else _memory_order(inputs)

    if takes_labels(options.loss):
        real, anchor_order = compute_dtype(inputs), None
        if order is not None:
            class_dim = options.class_dim
            anchor_order = [axis - (axis > class_dim) for axis in order if axis != class_dim]
            options = Options(*options[:4], order.index(class_dim), *options[5:])
        if scores is not None:
            scores = _ordered(scores.to(real), anchor_order)
        if weight is not None:
            weight = _ordered(weight.to(real).expand(targets.shape), anchor_order)
        if class_weight is not None:
            class_weight = class_weight.to(real).contiguous()
        targets = _ordered(signed_labels(targets), anchor_order)
    else:
        if weight is not None:
            weight = _dense_weight(weight, inputs, order)
        targets = _ordered(_readable(targets), order)

    restore = None
    if order is not None and options.reduction == "none":
        restore = [order.index(axis) for axis in range(len(order))]
    return (
        Operands(_ordered(inputs, order), targets, scores, weight, class_weight),
        options,
        restore,
    )
