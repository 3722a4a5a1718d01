"""Sigmoid focal loss and its gradient in one pass."""

from . import reference
from .functional import (
    SigmoidFocalLossFunction,
    gaussian_focal_loss,
    quality_focal_loss,
    sigmoid_focal_loss,
    sigmoid_focal_loss_with_labels,
    varifocal_loss,
)
from .kernels import BackendStatus, backends
from .modules import (
    GaussianFocalLoss,
    QualityFocalLoss,
    SigmoidFocalLoss,
    SigmoidFocalLossWithLabels,
    VarifocalLoss,
)
from .prior import init_prior_bias

__all__ = [
    "BackendStatus",
    "GaussianFocalLoss",
    "QualityFocalLoss",
    "SigmoidFocalLoss",
    "SigmoidFocalLossFunction",
    "SigmoidFocalLossWithLabels",
    "VarifocalLoss",
    "backends",
    "gaussian_focal_loss",
    "init_prior_bias",
    "quality_focal_loss",
    "reference",
    "sigmoid_focal_loss",
    "sigmoid_focal_loss_with_labels",
    "varifocal_loss",
]
