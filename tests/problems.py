"""Random inputs for each loss."""

import torch

import focal_cuda

LOSSES = {
    "dense": focal_cuda.sigmoid_focal_loss,
    "labels": focal_cuda.sigmoid_focal_loss_with_labels,
    "quality": focal_cuda.quality_focal_loss,
    "varifocal": focal_cuda.varifocal_loss,
    "gaussian": focal_cuda.gaussian_focal_loss,
}
DENSE = ("dense", "gaussian")
IGNORE, BACKGROUND = -2, -1
INDICES = {"ignore_index": IGNORE, "background_index": BACKGROUND}


def logits(shape, dtype=torch.float32):
    return (torch.randn(shape, dtype=torch.float64) * 3 - 2).to(dtype)


def labels(shape, classes, special=0.4):
    """That share of the anchors is positive or ignored, half each."""
    draw = torch.rand(shape)
    others = torch.where(draw < special, IGNORE, BACKGROUND)
    return torch.where(draw < special / 2, torch.randint(classes, shape), others)


def unit_values(shape):
    """In [0, 1], with both ends."""
    return (torch.rand(shape) * 2 - 0.7).clamp(0, 1)


def problem(name, shape, dtype=torch.float32, class_dim=-1, special=0.4):
    """The function, its tensors and the options that they need."""
    inputs = logits(shape, dtype)
    if name in DENSE:
        return LOSSES[name], [inputs, unit_values(shape).to(dtype)], {}
    anchors = inputs.movedim(class_dim, -1).shape[:-1]
    tensors = [inputs, labels(anchors, shape[class_dim], special)]
    if name != "labels":
        tensors.append(unit_values(anchors))
    return LOSSES[name], tensors, {"class_dim": class_dim, **INDICES}
