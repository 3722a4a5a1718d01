"""Each loss in pure PyTorch, on any device and differentiable to any order."""

from functools import partial

from . import functional

sigmoid_focal_loss = partial(functional.sigmoid_focal_loss, backend="reference")
sigmoid_focal_loss_with_labels = partial(
    functional.sigmoid_focal_loss_with_labels, backend="reference"
)
quality_focal_loss = partial(functional.quality_focal_loss, backend="reference")
varifocal_loss = partial(functional.varifocal_loss, backend="reference")
gaussian_focal_loss = partial(functional.gaussian_focal_loss, backend="reference")
