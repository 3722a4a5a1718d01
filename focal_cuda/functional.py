"""The losses. docs/api.md describes the options that they share."""

from typing import Any

import torch
from torch import Tensor

from . import checks
from .autograd import FusedLoss
from .problem import (
    DENSE_FOCAL,
    FOCAL,
    GAUSSIAN,
    QUALITY,
    VARIFOCAL,
    Coefficients,
    Operands,
    Scalar,
)
from .routing import evaluate


def _focal_coefficients(alpha: Scalar, gamma: Scalar, smoothing: Scalar = 0.0) -> Coefficients:
    alpha = checks.coefficient("alpha", alpha, 1.0, off=True)
    gamma = checks.coefficient("gamma", gamma)
    if isinstance(alpha, Tensor):
        positive, negative = (
            torch.where(alpha < 0, 1.0, alpha),
            torch.where(alpha < 0, 1.0, 1 - alpha),
        )
        return Coefficients(positive, negative, gamma, gamma, smoothing)
    weights = (1.0, 1.0) if alpha < 0 else (alpha, 1 - alpha)
    return Coefficients(*weights, gamma, gamma, smoothing)


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: Scalar = 0.25,
    gamma: Scalar = 2,
    reduction: str = "none",
    *,
    weight: Tensor | None = None,
    normalizer: Scalar | None = None,
    grad_scale: Scalar | None = 1.0,
    backend: str | None = None,
) -> Tensor:
    """Focal loss with one target per logit: a replacement for torchvision's.

    Args:
        inputs: Logits, of any shape.
        targets: The shape of `inputs`, in [0, 1]; float, integer or bool.
        alpha: The weight of positives; negatives get 1 - alpha. -1 weighs both by 1.
        gamma: The exponent that turns easy examples down.
        reduction: "none", "sum" or "mean". The last two compute the gradient in the same pass.
        weight: Multiplies each loss, and broadcasts to `inputs`. 0 leaves an element out.
        normalizer: Divides the result, for instance `num_pos.clamp(min=1)`.
        grad_scale: The upstream gradient to expect, or None if unknown. Affects speed only.
        backend: "cuda", "triton", "cpu" or "reference"; by default the fastest that can run.
    """
    operands = Operands(inputs, targets, None, weight, None)
    coefficients = _focal_coefficients(alpha, gamma)
    options = checks.dense_call(DENSE_FOCAL, coefficients, reduction, operands, "targets")
    return evaluate(operands, options, normalizer, grad_scale, backend)


def sigmoid_focal_loss_with_labels(
    inputs: Tensor,
    labels: Tensor,
    alpha: Scalar = 0.25,
    gamma: Scalar = 2,
    reduction: str = "sum",
    *,
    label_smoothing: float = 0.0,
    class_dim: int = -1,
    background_index: int | None = None,
    ignore_index: int | None = None,
    weight: Tensor | None = None,
    class_weight: Tensor | None = None,
    normalizer: Scalar | None = None,
    grad_scale: Scalar | None = 1.0,
    backend: str | None = None,
) -> Tensor:
    """Focal loss with one class index per anchor. No one-hot tensor is made.

    Args:
        inputs: Logits, with K classes along `class_dim`.
        labels: Integers, shaped like `inputs` without `class_dim`. Classes are 0 to K - 1.
        label_smoothing: s moves the cross entropy's targets to s/2 and 1 - s/2, as in apex.
        class_dim: The class axis of `inputs`.
        background_index: The label of an anchor with no object; K by default.
        ignore_index: The label of an anchor that is left out.
        weight: Multiplies each anchor's losses, and broadcasts to `labels`.
        class_weight: Length K; multiplies each class's losses.

    The other arguments are those of `sigmoid_focal_loss`.
    """
    operands = Operands(inputs, labels, None, weight, class_weight)
    smoothing = checks.coefficient("label_smoothing", label_smoothing, 1.0) / 2
    coefficients = _focal_coefficients(alpha, gamma, smoothing)
    options = checks.label_call(
        FOCAL, coefficients, reduction, operands, class_dim, background_index, ignore_index
    )
    return evaluate(operands, options, normalizer, grad_scale, backend)


def quality_focal_loss(
    inputs: Tensor,
    labels: Tensor,
    scores: Tensor,
    beta: Scalar = 2.0,
    reduction: str = "sum",
    *,
    class_dim: int = -1,
    background_index: int | None = None,
    ignore_index: int | None = None,
    weight: Tensor | None = None,
    class_weight: Tensor | None = None,
    normalizer: Scalar | None = None,
    grad_scale: Scalar | None = 1.0,
    backend: str | None = None,
) -> Tensor:
    """GFL's loss: |q - p|^beta times the cross entropy, where the target q is the anchor's score
    at its labelled class and 0 elsewhere.

    `scores` has the shape of `labels`, is read at positives only, and gets no gradient. The other
    arguments are those of `sigmoid_focal_loss_with_labels`.
    """
    operands = Operands(inputs, labels, checks.scores(scores, inputs), weight, class_weight)
    beta = checks.coefficient("beta", beta)
    coefficients = Coefficients(1.0, 1.0, beta, beta)
    options = checks.label_call(
        QUALITY, coefficients, reduction, operands, class_dim, background_index, ignore_index
    )
    return evaluate(operands, options, normalizer, grad_scale, backend)


def varifocal_loss(
    inputs: Tensor,
    labels: Tensor,
    scores: Tensor,
    alpha: Scalar = 0.75,
    gamma: Scalar = 2.0,
    reduction: str = "sum",
    *,
    detach_modulator: bool = False,
    class_dim: int = -1,
    background_index: int | None = None,
    ignore_index: int | None = None,
    weight: Tensor | None = None,
    class_weight: Tensor | None = None,
    normalizer: Scalar | None = None,
    grad_scale: Scalar | None = 1.0,
    backend: str | None = None,
) -> Tensor:
    """VarifocalNet's loss: the score q times the cross entropy against q at the labelled class,
    and alpha p^gamma times the cross entropy against 0 elsewhere.

    `detach_modulator` treats p^gamma as a constant, as RT-DETR does. The other arguments are those
    of `quality_focal_loss`.
    """
    operands = Operands(inputs, labels, checks.scores(scores, inputs), weight, class_weight)
    alpha, gamma = checks.coefficient("alpha", alpha), checks.coefficient("gamma", gamma)
    coefficients = Coefficients(1.0, alpha, gamma, 0.0 if detach_modulator else gamma)
    options = checks.label_call(
        VARIFOCAL, coefficients, reduction, operands, class_dim, background_index, ignore_index
    )
    return evaluate(operands, options, normalizer, grad_scale, backend)


def gaussian_focal_loss(
    inputs: Tensor,
    heatmap: Tensor,
    alpha: Scalar = 2.0,
    beta: Scalar = 4.0,
    reduction: str = "sum",
    *,
    weight: Tensor | None = None,
    normalizer: Scalar | None = None,
    grad_scale: Scalar | None = 1.0,
    backend: str | None = None,
) -> Tensor:
    """CenterNet's loss, on logits: -(1 - p)^alpha log p where the heatmap h is 1, and
    -(1 - h)^beta p^alpha log(1 - p) elsewhere.

    The other arguments are those of `sigmoid_focal_loss`.
    """
    operands = Operands(inputs, heatmap, None, weight, None)
    alpha, beta = checks.coefficient("alpha", alpha), checks.coefficient("beta", beta)
    coefficients = Coefficients(1.0, 1.0, alpha, alpha, 0.0, beta)
    options = checks.dense_call(GAUSSIAN, coefficients, reduction, operands, "heatmap")
    return evaluate(operands, options, normalizer, grad_scale, backend)


class SigmoidFocalLossFunction(FusedLoss):
    """The autograd function behind the losses. `apply` takes `sigmoid_focal_loss`'s arguments."""

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Tensor:
        return sigmoid_focal_loss(*args, **kwargs)
