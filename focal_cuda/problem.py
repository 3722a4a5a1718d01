"""One call's tensors and options, as every layer below the public functions sees them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

# In the order of csrc/arguments.h. Those before DENSE_FOCAL take labels.
FOCAL, QUALITY, VARIFOCAL, DENSE_FOCAL, GAUSSIAN = range(5)

Scalar = float | Tensor


class Operands(NamedTuple):
    inputs: Tensor
    targets: Tensor  # or labels
    scores: Tensor | None
    weight: Tensor | None
    class_weight: Tensor | None

    def contiguous(self) -> "Operands":
        return Operands._make(each if each is None else each.contiguous() for each in self)


class Coefficients(NamedTuple):
    """Numbers; only the reference also takes tensors."""

    positive_weight: Any
    negative_weight: Any
    gamma: Any
    slope_gamma: Any  # gamma as it enters a negative's gradient: 0 detaches the modulator
    smoothing: Any = 0.0  # how far each hard target moves towards the other
    beta: Any = 0.0  # the Gaussian loss's exponent of 1 - heatmap


class Options(NamedTuple):
    loss: int
    coefficients: Coefficients
    reduction: str
    dtype: torch.dtype  # of the result
    class_dim: int = 0
    background: int = 0
    ignore: int = 0  # equals `background` when nothing is ignored


def takes_labels(loss: int) -> bool:
    return loss < DENSE_FOCAL


def compute_dtype(inputs: Tensor) -> torch.dtype:
    return torch.float64 if inputs.dtype == torch.float64 else torch.float32


def bad_value_error(operands: Operands, options: Options, index: int) -> ValueError:
    """Explains the bad label, score or target that a backend found at a flat index."""
    inputs, targets, scores = operands[:3]
    value = targets.reshape(-1)[index].item()
    if not takes_labels(options.loss):
        name = "heatmap" if options.loss == GAUSSIAN else "targets"
        return ValueError(
            f"{name} must lie in [0, 1], found {value:g}; to leave such elements out, give them 0 "
            "in weight="
        )
    classes = inputs.shape[options.class_dim]
    if scores is not None and 0 <= value < classes:
        found = scores.reshape(-1)[index].item()
        return ValueError(f"scores must lie in [0, 1] at every positive, found {found:g}")
    return ValueError(
        f"labels holds {value}, which is neither a class (0 to {classes - 1}) nor the background "
        f"({options.background}). If it marks anchors with no object, pass "
        f"background_index={value}; to leave them out, pass ignore_index={value} or give them 0 in "
        "weight="
    )
