"""Each loss in pure PyTorch, on any device and differentiable to any order."""

from collections.abc import Callable
from functools import partial, update_wrapper

from torch import Tensor

from . import functional


def _unfused(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return update_wrapper(partial(function, backend="reference"), function)


sigmoid_focal_loss = _unfused(functional.sigmoid_focal_loss)
sigmoid_focal_loss_with_labels = _unfused(functional.sigmoid_focal_loss_with_labels)
quality_focal_loss = _unfused(functional.quality_focal_loss)
varifocal_loss = _unfused(functional.varifocal_loss)
gaussian_focal_loss = _unfused(functional.gaussian_focal_loss)
