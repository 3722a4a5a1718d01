"""The reference backend: masks, weights and the reduction around `unfused_formulas`."""

import math

import torch
from torch import Tensor

from . import unfused_formulas
from .context import readable_on_host
from .layout import signed_labels
from .problem import Coefficients, Operands, Options, Scalar, bad_value_error, takes_labels


def _admit(values: Tensor) -> tuple[Tensor, Tensor]:
    """Targets or scores clamped to [0, 1], and where they are too far outside it."""
    # Unlike clamp(), this has a slope of 1 at both ends.
    clamped = torch.where(values < 0, 0.0, torch.where(values > 1, 1.0, values))
    return clamped, (values < -0.01) | (values > 1.01)


def _losses(operands: Operands, options: Options, x: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """Unweighted losses, and where the labels or targets are bad. Both are 0 outside `keep`."""
    c = Coefficients(*[c.to(x) if isinstance(c, Tensor) else c for c in options.coefficients])
    axis = options.class_dim
    if not takes_labels(options.loss):
        targets, bad = _admit(torch.where(keep, operands.targets.to(x.dtype), 0.0))
        losses = unfused_formulas.dense(options.loss, c, torch.where(keep, x, 0.0), targets)
        return torch.where(keep, losses, 0.0), bad

    labels = signed_labels(operands.targets).long().unsqueeze(axis)
    positive = (labels == _along(torch.arange(x.shape[axis], device=x.device), x, axis)) & keep
    bad = ((labels < 0) | (labels >= x.shape[axis])) & (labels != options.background) & keep
    scores = None
    if operands.scores is not None:
        scores, bad_score = _admit(operands.scores.to(x.dtype).unsqueeze(axis))
        bad = bad | bad_score & positive
    losses = unfused_formulas.labelled(options.loss, c, torch.where(keep, x, 0.0), positive, scores)
    return torch.where(keep, losses, 0.0), bad


def _along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    return vector.reshape(vector.shape[0], *[1] * (x.dim() - 1 - axis))


def _weights(operands: Operands, options: Options, x: Tensor) -> Tensor:
    weight = x.new_ones(()) if operands.weight is None else operands.weight.to(x.dtype)
    if takes_labels(options.loss):
        weight = weight.expand(operands.targets.shape).unsqueeze(options.class_dim)
    if operands.class_weight is not None:
        weight = weight * _along(operands.class_weight.to(x.dtype), x, options.class_dim)
    return weight


def loss(operands: Operands, options: Options, normalizer: Scalar | None) -> Tensor:
    x = operands.inputs.to(torch.promote_types(options.dtype, torch.float32))
    weight = _weights(operands, options, x)
    keep = (weight != 0).expand(x.shape)
    if takes_labels(options.loss) and options.ignore != options.background:
        ignored = (signed_labels(operands.targets).long() == options.ignore).unsqueeze(
            options.class_dim
        )
        weight, keep = torch.where(ignored, 0.0, weight), keep & ~ignored
    losses, bad = _losses(operands, options, x, keep)
    if readable_on_host(bad) and bad.any():
        where = bad.any(options.class_dim) if takes_labels(options.loss) else bad
        raise bad_value_error(operands, options, int(where.flatten().nonzero()[0]))
    if weight.requires_grad:
        # A weight of 0 hides its loss from the result, but not from its own gradient.
        hidden = _losses(operands, options, x.detach(), ~keep)[0].detach().nan_to_num(0, 0, 0)
        losses = losses + hidden
    losses = losses * torch.where(bad, math.nan, weight)

    if isinstance(normalizer, Tensor):
        normalizer = normalizer.to(x.dtype).reshape(())
    # The product is a tensor of our own, since users change theirs in place.
    divisor = x.new_ones(()) * (1 if normalizer is None else normalizer)
    if options.reduction == "none":
        # What is left out stays 0 under a normalizer of 0 or NaN.
        return (losses / torch.where(keep | (divisor.abs() > 0), divisor, 1.0)).to(options.dtype)
    total = losses.sum() / divisor
    return total / x.numel() if options.reduction == "mean" else total


def gradient(upstream: Tensor, operands: Operands, options: Options, divisor: Tensor) -> Tensor:
    """A kernel's gradient, in a form to differentiate or batch. `divisor` includes a mean's."""
    create_graph = torch.is_grad_enabled()
    if options.reduction == "mean":
        options = options._replace(reduction="sum")
    with torch.enable_grad():
        # A view, or this inner backward would run the user's hooks on the logits a second time.
        operands = operands._replace(inputs=operands.inputs.view_as(operands.inputs))
        result = loss(operands, options, divisor)
    return torch.autograd.grad(result, operands.inputs, upstream, create_graph=create_graph)[0]
