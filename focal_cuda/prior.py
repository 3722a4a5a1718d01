"""The initialisation that keeps the first steps of focal loss training stable."""

import math
from typing import TypeVar

import torch

Layer = TypeVar("Layer", bound=torch.nn.Module)


def init_prior_bias(layer: Layer, prior: float = 0.01) -> Layer:
    """Sets a classification layer's bias so that every class starts at probability `prior`.

    Without it the negatives dominate the first gradients (Lin et al., 2017). Returns the layer.
    """
    if not 0 < prior < 1:
        raise ValueError(f"prior must be a probability strictly between 0 and 1, got {prior}")
    bias = getattr(layer, "bias", None)
    if not isinstance(bias, torch.Tensor):
        raise ValueError(
            f"layer ({type(layer).__name__}) has no bias: pass the head's last convolution or "
            "linear layer, built with bias=True"
        )
    if torch.nn.parameter.is_lazy(bias) or not bias.is_leaf:
        raise ValueError(
            "layer's bias is lazy or parametrised, so a value set now would be lost: run a lazy "
            "layer once first, and set the prior before adding a parametrisation"
        )
    torch.nn.init.constant_(bias, math.log(prior) - math.log1p(-prior))
    return layer
